import subprocess
import sys

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from threadpoolctl import threadpool_limits

from qcnb import InputError
from qcnb.detection import ObjectNotFoundError, detect_points, extract_features, fit_detector

POSES = {
    "unchanged": {},
    "tilted": {"scale": 40 * np.exp(0.35j)},
    "mirrored and tilted": {"scale": 45 * np.exp(-0.3j), "mirrored": True},
    "low resolution": {"scale": 20, "shift": 45 + 42j, "size": (85, 90)},
    "high resolution": {"scale": 200, "shift": 450 + 420j, "size": (850, 900)},
    "large canvas": {"shift": 600 + 130j, "size": (600, 750)},
}


@pytest.mark.parametrize("pose", POSES.values(), ids=POSES)
def test_detection_finds_the_object_in_any_pose(detector, render, pose):
    image, expected = render(50, **pose)
    detection = detect_points(detector, image)
    errors = np.linalg.norm(detection.points - expected, axis=1)
    assert errors.mean() < 0.02 * abs(pose.get("scale", 40))
    assert detection.mirrored == pose.get("mirrored", False)


def test_grey_range_does_not_change_the_points(detector, render):
    image, _ = render(51)
    expected = detect_points(detector, image).points
    for converted in (1e-9 * image, (20000 * (image + 1)).astype(np.uint16)):
        np.testing.assert_allclose(detect_points(detector, converted).points, expected, atol=0.05)


@pytest.mark.parametrize("sigma", [0, 3, 1000], ids=["noise", "texture", "blank"])
def test_image_without_object_is_rejected(detector, sigma):
    noise = np.random.default_rng(0).random((170, 180))
    image = np.ones_like(noise) if sigma == 1000 else gaussian_filter(noise, sigma)
    with pytest.raises(ObjectNotFoundError, match="below the threshold"):
        detect_points(detector, image)


def test_known_points_are_kept_and_select_the_object(detector, render):
    (left, left_points), (right, right_points) = render(52), render(53)
    for expected in (left_points, right_points + np.array([180, 0])):
        known = np.full((6, 2), np.nan)
        known[2] = expected[2]
        detection = detect_points(detector, np.hstack([left, right]), known)
        assert (detection.points[2] == known[2]).all()
        assert (detection.uncertainties > 0).tolist() == [True, True, False, True, True, True]
        np.testing.assert_allclose(detection.points, expected, atol=1.5)


def test_negative_gives_the_same_points(detector, render):
    image, _ = render(58)
    expected = detect_points(detector, image).points
    np.testing.assert_allclose(detect_points(detector, -image).points, expected, atol=0.05)


def test_one_misplaced_known_point_does_not_reject_the_image(detector, render):
    image, _ = render(59, size=(170, 500))
    known = np.full((6, 2), np.nan)
    known[2] = 450, 85
    assert abs(extract_features(detector, image, known).pose.shift - (90 + 85j)) < 15


def test_blas_thread_count_does_not_change_the_result(render):
    image, tracing = render(0)
    points = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count, user_api="blas"):
            detector = fit_detector([image], [tracing]).detector
            points.append(detect_points(detector, render(1)[0]).points.tolist())
    assert points[0] == points[1]


def test_known_points_position_the_others_on_a_blank_image(detector, render):
    _, expected = render(54)
    known = expected.copy()
    known[4:] = np.nan
    detection = detect_points(detector, np.zeros((170, 180)), known)
    np.testing.assert_allclose(detection.points, expected, atol=6)
    assert detection.doubtful


def test_occlusion_raises_uncertainty_and_doubt(detector, render):
    image, points = render(55)
    clear = detect_points(detector, image)
    image[:, round(points[3, 0]) - 25 :] = 0
    occluded = detect_points(detector, image)
    assert occluded.uncertainties.argmax() == 3
    assert (clear.doubtful, occluded.doubtful) == (False, True)


def test_reused_features_give_the_same_points(detector, render):
    image, _ = render(56)
    reused = detect_points(detector, extract_features(detector, image))
    assert (reused.points == detect_points(detector, image).points).all()


def test_stored_detector_gives_the_same_points_in_a_new_process(detector, render, tmp_path):
    image, _ = render(57)
    np.savez(tmp_path / "stored.npz", image=image, **vars(detector))
    script = (
        "import sys, numpy; from qcnb.detection import Detector, detect_points;"
        "fields = dict(numpy.load(sys.argv[1])); image = fields.pop('image');"
        "print(detect_points(Detector(**fields), image).points.tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "stored.npz"])
    assert output.decode().strip() == str(detect_points(detector, image).points.tolist())


@pytest.mark.parametrize(
    ("image", "known", "message"),
    [
        (np.zeros((50, 50, 3)), None, r"shape \(50, 50, 3\)"),
        (np.zeros((5, 50)), None, "at least 16 pixels"),
        (np.full((50, 50), np.nan), None, "NaN or infinite"),
        (np.zeros((50, 50)), np.zeros((5, 2)), "has 6 landmarks"),
        (np.zeros((50, 50)), np.full((6, 2), np.inf), "infinite coordinate"),
    ],
)
def test_invalid_input_is_rejected(detector, image, known, message):
    with pytest.raises(InputError, match=message):
        detect_points(detector, image, known)
