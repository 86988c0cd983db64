import dataclasses

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from qcnb import InputError, cardiac
from qcnb.cardiac.beat import FRONT_MV, compute_lead_field
from qcnb.cardiac.leads import LIMB_LEADS, compute_electrical_axis


@pytest.mark.parametrize("seed", range(19))
def test_bundle_branch_blocks_widen_qrs_and_rotate_axis(seed):
    heart = cardiac.make_heart(seed=seed)
    normal = cardiac.simulate(heart, c_myo=100, c_lv=4900, c_rv=4900)
    left = cardiac.simulate(heart, c_myo=100, c_lv=100, c_rv=4900)
    right = cardiac.simulate(heart, c_myo=100, c_lv=4900, c_rv=100)
    assert 55 < normal.qrs_ms < 100
    assert min(left.qrs_ms, right.qrs_ms) > 120
    assert left.axis_deg < normal.axis_deg < right.axis_deg
    assert right.axis_deg - left.axis_deg >= 30


def test_lead_identities_hold(heart):
    ecg = cardiac.simulate(heart, c_lv=700, rotation_deg=20).ecg
    assert ecg.abs().max().min() > 0.1
    np.testing.assert_allclose(ecg.I + ecg.III, ecg.II, atol=1e-12)
    np.testing.assert_allclose(ecg.aVR + ecg.aVL + ecg.aVF, 0, atol=1e-12)
    np.testing.assert_allclose(ecg.aVL, (ecg.I - ecg.III) / 2, atol=1e-12)
    np.testing.assert_allclose(ecg.aVF, (ecg.II + ecg.III) / 2, atol=1e-12)
    np.testing.assert_allclose(ecg.iloc[[0, -1]], 0, atol=1e-6)


def test_chest_leads_have_their_textbook_signs(heart):
    normal, right = cardiac.simulate(heart).ecg, cardiac.simulate(heart, c_rv=100).ecg
    assert normal.V1.sum() < 0 < normal.V6.sum()
    remainder = right.loc[110:180]
    assert (remainder.V1 > 0).all()  # RBBB's R' wave
    assert (remainder.V6 < 0).all()  # and its wide S


def test_planar_front_potential_equals_solid_angle(heart):
    labels = np.zeros((20, 20, 20), int)
    points = (np.argwhere(labels == 0) - 9.5) * 1.5
    block = dataclasses.replace(heart, labels=labels, points=points)
    reading = compute_lead_field(block, 0, np.array([[60.0, 0, 0]]))[points[:, 0] < 0].sum()
    solid_angle = 4 * np.arcsin(15**2 / (15**2 + 60**2))  # of a 30 mm square, 60 mm away
    assert reading == pytest.approx(FRONT_MV * solid_angle / (4 * np.pi), rel=0.01)


@pytest.mark.parametrize("degrees", [-150, -30, 0, 60, 90, 179])
def test_axis_of_single_dipole_is_its_direction(degrees):
    net = np.cos(np.radians([degrees, degrees - 60])) @ LIMB_LEADS.T
    assert compute_electrical_axis(net) == pytest.approx(degrees)


def test_scaling_law_is_exact(heart):
    slow = cardiac.simulate(heart, c_myo=70, c_lv=300, c_rv=1100)
    fast = cardiac.simulate(heart, c_myo=70 * 3, c_lv=300 * 3, c_rv=1100 * 3)
    np.testing.assert_allclose(fast.activation_ms * np.sqrt(3), slow.activation_ms, rtol=1e-6)
    assert fast.axis_deg == pytest.approx(slow.axis_deg, abs=1e-4)


def test_rotation_has_same_sign_as_axis(heart):
    centre = heart.points.mean(axis=0)
    points = Rotation.from_euler("z", 40, degrees=True).apply(heart.points - centre) + centre
    turned = cardiac.simulate(heart, rotation_deg=40)
    moved = cardiac.simulate(dataclasses.replace(heart, points=points))
    np.testing.assert_allclose(turned.ecg, moved.ecg, atol=1e-9)
    assert turned.axis_deg - cardiac.simulate(heart).axis_deg == pytest.approx(40, abs=12)


def test_finer_grid_gives_nearly_same_beat(heart):
    coarse, fine = map(cardiac.simulate, (heart, cardiac.make_heart(seed=0, spacing_mm=1)))
    assert coarse.qrs_ms == pytest.approx(fine.qrs_ms, rel=0.06)
    assert coarse.axis_deg == pytest.approx(fine.axis_deg, abs=5)


def test_heart_has_two_cavities_and_helical_fibres(heart):
    assert ndimage.label(heart.labels >= 0)[1] == 1
    cut = heart.labels[..., 10] >= 0
    holes = ndimage.label(ndimage.binary_fill_holes(cut) & ~cut)[0]
    # The crescent's thin tips can leave single empty voxels.
    assert np.sum(np.bincount(holes.ravel())[1:] > 100) == 2
    # Through the left ventricle's free wall, from outside in.
    voxels = np.argwhere(heart.labels >= 0)
    across = (voxels[:, 0] < 15) & (voxels[:, 1:] == [heart.labels.shape[1] // 2, 7]).all(axis=1)
    helix = np.degrees(np.arcsin(heart.fibres[across, 2]))
    assert (np.diff(helix) > 0).all()
    assert helix[[0, -1]] == pytest.approx([-60, 60], abs=12)


def test_seed_determines_heart(heart):
    np.testing.assert_array_equal(cardiac.make_heart(seed=0).points, heart.points)
    other = cardiac.make_heart(seed=1)
    assert other.size != heart.size
    assert other.wall_mm != heart.wall_mm
    assert np.linalg.norm(other.points.mean(axis=0) - heart.points.mean(axis=0)) > 1


@pytest.mark.parametrize(
    "setting", [{"c_myo": 0}, {"c_lv": -5}, {"c_rv": np.nan}, {"rotation_deg": np.inf}]
)
def test_impossible_settings_are_refused_by_name(heart, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        cardiac.simulate(heart, **setting)


def test_coarse_grid_is_refused():
    with pytest.raises(InputError, match="spacing_mm"):
        cardiac.make_heart(spacing_mm=3)
