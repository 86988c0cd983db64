import numpy as np
import pytest

from qcnb import InputError
from qcnb.detection import cascade, detect_points, fit_detector, training


def measure_error(detector, render):
    cases = [render(seed) for seed in range(60, 64)]
    residuals = [detect_points(detector, image).points - points for image, points in cases]
    return np.linalg.norm(residuals, axis=2).mean()


def test_one_tracing_with_untraced_images(render, monkeypatch):
    monkeypatch.setattr(training, "MAX_UNTRACED", 4)
    monkeypatch.setattr(training, "CALIBRATION_COUNT", 2)
    loaded, steps = set(), []

    class LazyImages:
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            loaded.add(index)
            return np.zeros((99, 99)) if index == 999 else render(index)[0]

    tracings = np.full((1000, 6, 2), np.nan)
    tracings[0] = render(0)[1]
    result = fit_detector(LazyImages(), tracings, progress=lambda *step: steps.append(step))
    assert len(loaded) == 7
    assert result.untraced_count == 3  # The blank image is left out.
    assert steps == [(done + 1, len(steps)) for done in range(len(steps))]
    assert np.isnan(result.residuals).all()
    assert np.isnan(result.landmark_errors).all()
    assert measure_error(result.detector, render) < 0.7


def test_partial_mirrored_and_wrong_tracings(render, monkeypatch):
    monkeypatch.setattr(training, "MAX_TRACED", 8)  # Index 7 is validated by the final detector.
    monkeypatch.setattr(cascade, "CONTEXT_TRACINGS", 8)
    cases = [render(seed, mirrored=seed in (0, 5)) for seed in range(9)]
    images, tracings = [image for image, _ in cases], np.array([points for _, points in cases])
    tracings[1, :2] = tracings[5, 5] = np.nan
    tracings[3, [1, 2]] = tracings[3, [2, 1]]
    tracings[7, 4] += (9, 0)
    result = fit_detector(images, tracings)
    assert np.argwhere(result.outlier_points).tolist() == [[3, 1], [3, 2], [7, 4]]
    assert result.outlier_tracings.tolist() == [3, 7]
    np.testing.assert_array_equal(np.isnan(result.residuals), np.isnan(tracings))
    np.testing.assert_allclose(result.residuals[7, 4], (-9, 0), atol=1)
    assert result.landmark_errors[0] < 0.7
    assert measure_error(result.detector, render) < 0.5


def test_symmetric_object_keeps_its_left_and_right_landmarks(render):
    (left, left_points), (right, right_points) = render(0), render(1, mirrored=True)
    image = np.hstack([left, right])
    points = np.vstack([left_points, right_points + np.array([180, 0])])
    detector = fit_detector([image], [points]).detector
    assert detector.symmetric
    assert (detect_points(detector, image[:, ::-1]).points[:6, 0] < 180).all()


TRIANGLE = [[10, 10], [40, 10], [10, 30]]


@pytest.mark.parametrize(
    ("tracings", "message"),
    [
        ([TRIANGLE, TRIANGLE], r"shape \(2, 3, 2\). For 1 images"),
        ([TRIANGLE[:2]], "has 2 landmarks"),
        ([[*TRIANGLE[:2], [np.nan, 1]]], "No image has 3 or more"),
        ([[*TRIANGLE, [np.nan, np.nan]]], "landmarks at index 3 are traced on no"),
        (np.divide([TRIANGLE], 50), "RMS radius of 0.34 pixels"),
        (np.multiply([TRIANGLE], 4), "2 of 3 traced points lie outside its 60 x 50"),
    ],
)
def test_invalid_tracings_are_rejected(tracings, message):
    with pytest.raises(InputError, match=message):
        fit_detector([np.eye(50, 60)], tracings)
