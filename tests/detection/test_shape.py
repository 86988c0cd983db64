import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qcnb import InputError
from qcnb.detection.features import Pose
from qcnb.detection.shape import align_tracings, compute_posterior, fit_pose, fit_prior
from qcnb.geometry import as_xy

SHAPE = np.array([-1 - 0.9j, 0.3 - 1.1j, 0.2 - 0.1j, 1.2 + 0.4j, -0.7 + 1j, -0.45 + 0.1j])


@given(st.floats(-1, 1), st.floats(5, 500), st.booleans())
def test_fit_pose_recovers_the_pose(angle, radius, mirrored):
    pose = Pose(radius * np.exp(1j * angle), 30 - 7j, mirrored)
    points = pose.to_image(SHAPE)
    points[1] = np.nan
    np.testing.assert_allclose(fit_pose(SHAPE, points), pose, atol=1e-6)


def test_alignment_chains_partial_tracings_of_either_facing():
    tracings = np.array([Pose(50, 9, mirrored).to_image(SHAPE) for mirrored in (1, 0, 0)])
    tracings[0, :2] = tracings[1, 5] = tracings[2, 0] = np.nan
    mean_shape, poses = align_tracings(tracings)
    np.testing.assert_allclose(mean_shape, (SHAPE - SHAPE.mean()) / SHAPE.std(), atol=1e-9)
    assert [pose.mirrored for pose in poses] == [True, False, False]


def test_alignment_rejects_disjoint_tracings():
    tracings = np.array([SHAPE, SHAPE])
    tracings[0, :3] = tracings[1, 3:] = np.nan
    with pytest.raises(InputError, match="share fewer than 3 landmarks"):
        align_tracings(tracings)


def test_prior_is_well_conditioned_with_coincident_landmarks():
    _, precision = fit_prior(np.append(SHAPE, SHAPE[0])[None], np.ones(1), 1)
    assert np.linalg.cond(precision) < 1e6


def test_posterior_with_one_candidate_each_is_gaussian_conditioning():
    rng = np.random.default_rng(0)
    factor = 0.1 * rng.standard_normal((8, 8))
    covariance = factor @ factor.T + 0.01 * np.eye(8)
    observed = 0.1 * rng.standard_normal(8).view(complex)
    known = np.array([observed[0], np.nan, np.nan, np.nan])
    noise = np.diag(np.repeat([0.002, 0.1, 0.1, 0.1], 2) ** 2)
    expected = covariance @ np.linalg.solve(covariance + noise, as_xy(observed).ravel())
    mean, _ = compute_posterior(
        np.linalg.inv(covariance), observed[:, None], np.zeros((4, 1)), 0.1, known, 30
    )
    assert mean[0] == known[0]
    np.testing.assert_allclose(as_xy(mean[1:]).ravel(), expected[2:], atol=1e-6)
