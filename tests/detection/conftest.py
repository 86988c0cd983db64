import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from qcnb.detection import fit_detector
from qcnb.geometry import as_xy

# The corners of an asymmetric polygon, then the centre of a dark disc inside it.
SHAPE = np.array([-1 - 0.9j, 0.3 - 1.1j, 0.2 - 0.1j, 1.2 + 0.4j, -0.7 + 1j, -0.45 + 0.1j])


def render_object(seed, *, scale=40, shift=90 + 85j, size=(170, 180), mirrored=False):
    """Return an image of a randomly deformed SHAPE, and its exact landmarks."""
    rng = np.random.default_rng(seed)
    shape = SHAPE + 0.04 * rng.standard_normal(12).view(complex)
    points = shift + scale * (-shape.conj() if mirrored else shape)
    pixels = np.arange(size[1]) + 1j * np.arange(size[0])[:, None]
    corners, centre = points[:-1], points[-1]
    edge_distance, winding = np.inf, 0
    for start, stop in zip(corners, np.roll(corners, 1), strict=True):
        along = np.clip(((pixels - start) / (stop - start)).real, 0, 1)
        edge_distance = np.minimum(edge_distance, abs(pixels - start - along * (stop - start)))
        winding += np.angle((stop - pixels) * (start - pixels).conj())
    radius = abs(scale)
    image = expit(np.where(abs(winding) > 3, 1, -1) * edge_distance / (0.015 * radius))
    image -= 0.7 * expit((0.15 * radius - abs(pixels - centre)) / (0.015 * radius))
    return image + 0.05 * gaussian_filter(rng.standard_normal(size), radius / 40), as_xy(points)


@pytest.fixture(scope="session")
def render():
    return render_object


@pytest.fixture(scope="session")
def detector():
    images, tracings = zip(*map(render_object, range(4)), strict=True)
    return fit_detector(images, tracings).detector
