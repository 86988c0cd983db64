import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

import qcnb
from qcnb.geometry import GridMesh, Similarity, as_complex, as_xy, jacobian
from qcnb.registration import splitting_iterates

SQUARE = np.array([[0, 0], [100, 0], [100, 100], [0, 100]], dtype=float)


@pytest.fixture(scope="module")
def heads():
    subjects = qcnb.demo_cohort(controls=1, cases=1).subjects
    return [(subject.film.load()[0], subject.points[:15]) for subject in subjects]


@pytest.fixture(scope="module")
def pair(heads):
    (reference, reference_points), (subject, subject_points) = heads
    return reference, subject, reference_points, subject_points


def resample_image(image, transform, shape=None):
    z = transform(GridMesh(shape or image.shape).vertices)
    return map_coordinates(image, [z.imag, z.real], order=1)


def assert_valid_map(m, source, target):
    constrained = np.delete(np.arange(len(source)), m.relaxed)
    assert jacobian(m.mesh, m.mesh.vertices + m.displacement).min() > 0
    assert m.folds == 0
    assert m.max_mu <= 0.8
    assert m.to_subject(source)[constrained] == pytest.approx(
        target[constrained], abs=1e-5 * np.ptp(target)
    )


def test_self_registration_has_zero_mu(heads):
    image, points = heads[0]
    m = qcnb.register(image, image, points, points)
    assert np.abs(m.mu).max() < 1e-4
    assert m.mu.dims == ("y", "x")
    assert m.mu.x.min() < points[:, 0].min() < points[:, 0].max() < m.mu.x.max()
    assert np.abs(m.warp(image) - image).max() < 0.01 * np.ptp(image)


@pytest.mark.parametrize("method", ["direct", "splitting"])
@pytest.mark.parametrize("head", [0, 1])
def test_known_warp_is_recovered(heads, head, method):
    image, points = heads[head]

    def map_backward(z):
        return z + 6 * np.sin(z.imag / 45) + 6j * np.cos(z.real / 50)

    def map_forward(w):
        z = w
        for _ in range(30):
            z = z + w - map_backward(z)
        return z

    moved, expected = resample_image(image, map_backward), as_xy(map_forward(as_complex(points)))
    given_points = [0, 1, 2, 3, 8, 11]
    landmarks = points[given_points], expected[given_points]
    errors = [
        np.linalg.norm(
            qcnb.register(*images, *landmarks, method=method).to_subject(points) - expected
        )
        for images in ((image, moved), (None, None))
    ]
    assert errors[0] < 0.2 * errors[1]


@pytest.mark.parametrize("method", ["direct", "splitting"])
def test_landmarks_are_exact_and_inverse_round_trips(pair, method):
    m = qcnb.register(*pair, method=method)
    assert m.relaxed == []
    assert_valid_map(m, *pair[2:])
    assert m.similarity[1] > m.similarity[0]
    on_edge = as_xy(m.mesh.vertices[[0, -1]].ravel())
    test_points = np.vstack([np.random.default_rng(0).uniform(-50, 700, (5000, 2)), on_edge])
    assert m.to_reference(m.to_subject(test_points)) == pytest.approx(test_points, abs=1e-3)


def test_mu_is_invariant_to_pose(pair):
    reference, subject, source, target = pair
    pose = Similarity(1.15 * np.exp(1j * np.radians(10)), 130 + 20j)
    moved, posed = (
        resample_image(subject, pose.inverse, (900, 850)),
        as_xy(pose(as_complex(target))),
    )
    landmark_mu = [qcnb.register(None, None, source, points).mu for points in (target, posed)]
    assert np.abs(landmark_mu[0] - landmark_mu[1]).max() < 1e-4
    change = qcnb.register(*pair).mu - qcnb.register(reference, moved, source, posed).mu
    assert np.sqrt((np.abs(change) ** 2).mean()) < 0.02


@pytest.mark.parametrize("unit", [1e-4, 1e6])
def test_mu_is_invariant_to_unit(pair, unit):
    unscaled = qcnb.register(None, None, *pair[2:])
    scaled = qcnb.register(None, None, unit * pair[2], unit * pair[3])
    assert scaled.mu.values == pytest.approx(unscaled.mu.values, abs=1e-3)


@pytest.mark.parametrize(("dtype", "top"), [(np.uint16, 6e4), (np.int32, -1), (np.float64, 1e-9)])
def test_mu_is_invariant_to_intensity_range(pair, dtype, top):
    reference, subject, source, target = pair
    other = (subject / subject.max() * top if top > 0 else subject * 100 - 9000).astype(dtype)
    change = qcnb.register(*pair).mu - qcnb.register(reference, other, source, target).mu
    assert np.sqrt((np.abs(change) ** 2).mean()) < 0.005


@pytest.mark.parametrize("grey", [0, 255])
def test_constant_image_gives_landmark_only_map(pair, grey):
    reference, subject, source, target = pair
    m = qcnb.register(reference, np.full(subject.shape, grey, np.uint8), source, target)
    assert_valid_map(m, source, target)
    assert np.abs(m.mu - qcnb.register(None, None, source, target).mu).max() < 0.05


def test_landmarks_on_image_border_are_matched(pair):
    reference, subject, source, target = pair
    left, top = target.min(axis=0).astype(int)
    cropped = target - [left, top]
    assert_valid_map(
        qcnb.register(reference, subject[top:, left:], source, cropped), source, cropped
    )


@given(st.integers(0, 999), st.sampled_from([3, 5, 12, 40]))
def test_random_fold_free_warps_never_fold(seed, count):
    rng = np.random.default_rng(seed)
    source = np.vstack([SQUARE[:3], rng.uniform(0, 100, (count - 3, 2))])
    z = as_complex(source)
    for _ in range(3):  # A composition of bijective swirls is bijective.
        centre = as_complex(rng.uniform(0, 100, 2))
        angle = rng.uniform(-0.9, 0.9) * np.exp(-(np.abs(z - centre) ** 2) / 40**2)
        z = centre + (z - centre) * np.exp(1j * angle)
    m = qcnb.register(None, None, source, as_xy(z), cells_per_radius=32)
    assert_valid_map(m, source, as_xy(z))
    assert m.relaxed == []


def test_large_twist_is_matched_without_folds():
    ring = 50 + 50j + 20 * np.exp(2j * np.pi * np.arange(4) / 4)
    source = np.vstack([SQUARE, as_xy(ring)])
    target = np.vstack([SQUARE, as_xy(50 + 50j + (ring - 50 - 50j) * np.exp(1.7j))])
    m = qcnb.register(None, None, source, target)
    assert m.relaxed == []
    assert_valid_map(m, source, target)


def test_400_landmarks_are_matched():
    source = as_xy(GridMesh((20, 20), 5.0).vertices.ravel())
    target = source + 4 * np.sin(source[:, ::-1] / 15)
    m = qcnb.register(None, None, source, target)
    assert m.relaxed == []
    assert_valid_map(m, source, target)


@pytest.mark.parametrize("method", ["direct", "splitting"])
@pytest.mark.parametrize(
    ("before", "after"),
    [([45, 55], [55, 45]), ([45, 55], [50, 50]), ([50, 50], [45, 55])],
    ids=["cross", "merge", "split"],
)
def test_one_of_two_points_in_conflict_is_relaxed(before, after, method):
    source, target = (np.vstack([SQUARE, np.c_[x, [50, 50]]]) for x in (before, after))
    m = qcnb.register(None, None, source, target, method=method)
    assert m.relaxed in ([4], [5])
    assert m.residuals[m.relaxed] > 1
    assert_valid_map(m, source, target)


def test_duplicate_landmark_is_not_relaxed():
    source = np.vstack([SQUARE, [[50, 50], [50, 50]]])
    assert qcnb.register(None, None, source, source * [1, 1.2]).relaxed == []


def test_last_splitting_iterate_equals_map(pair):
    iterates = splitting_iterates(*pair, cells_per_radius=16)
    m = qcnb.register(*pair, method="splitting", cells_per_radius=16)
    assert iterates[0].mesh.cell > iterates[-1].mesh.cell
    assert iterates[0].coupling < iterates[-1].coupling
    assert max(np.abs(iterate.nu).max() for iterate in iterates) < 1
    assert iterates[-1].mapping == pytest.approx(m.mesh.vertices + m.displacement, abs=1e-3)


BLANK = np.zeros((120, 120))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((None, None, SQUARE, SQUARE * [1, np.nan]), "NaN"),
        ((None, None, SQUARE, SQUARE * [1, 0]), "collinear"),
        ((None, None, SQUARE * 0, SQUARE), "collinear"),
        ((None, None, SQUARE, SQUARE * [-1, 1]), "mirror"),
        ((None, None, SQUARE[:2], SQUARE[:2]), "2 landmarks"),
        ((None, None, SQUARE, SQUARE[:3]), "4 landmarks and the subject 3"),
        ((None, None, SQUARE.T, SQUARE.T), r"\(n, 2\)"),
        ((None, None, np.ones((1001, 2)), np.ones((1001, 2))), "from 3 to 1000"),
        ((BLANK, None, SQUARE, SQUARE), "both"),
        ((BLANK, np.zeros((120, 120, 3)), SQUARE, SQUARE), "2-D"),
        ((BLANK, BLANK + np.nan, SQUARE, SQUARE), "NaN"),
        ((BLANK, BLANK, SQUARE, SQUARE + 900), "lie outside"),
    ],
)
def test_invalid_input_is_rejected(arguments, cause):
    with pytest.raises(qcnb.InputError, match=cause):
        qcnb.register(*arguments)


def test_invalid_setting_is_rejected():
    with pytest.raises(qcnb.InputError, match="max_mu is 1"):
        qcnb.register(None, None, SQUARE, SQUARE, max_mu=1)


def test_step_shortened_at_max_mu_is_not_converged(pair):
    reference, subject, source, _ = pair
    m = qcnb.register(reference, subject, source, source, max_mu=0.002, intensity_weight=1e5)
    assert m.max_mu <= 0.002
    assert not m.converged
    assert qcnb.register(*pair).converged


@pytest.fixture(scope="module")
def translation():
    return qcnb.register(None, None, SQUARE, SQUARE + np.array([3.25, 0]), cells_per_radius=8)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_warp_interpolates_each_colour_channel(translation, dtype):
    ramp = np.tile(4 * np.arange(40), (70, 1))
    image = np.dstack([ramp, 200 - ramp, 0 * ramp + 9]).astype(dtype)
    warped = translation.warp(image)
    assert (warped.shape, warped.dtype) == (image.shape, dtype)
    assert warped[:, :30] == pytest.approx(image[:, :30] + np.array([13, -13, 0]), abs=1e-3)


@pytest.mark.parametrize("labels", [[0, 7, 2**40 + 1], [False, True]])
def test_nearest_warp_preserves_labels(translation, labels):
    mask = np.random.default_rng(0).choice(labels, (70, 40))
    warped = translation.warp(mask, interpolation="nearest")
    assert warped.dtype == mask.dtype
    assert np.array_equal(warped, np.pad(mask[:, 3:], [(0, 0), (0, 3)]))


def test_repr_summarises_map(translation):
    assert "relaxed landmarks 0 of 4" in repr(translation)
    assert "<td>0 of 4</td>" in translation._repr_html_()
