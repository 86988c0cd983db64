import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import procrustes as scipy_procrustes

from qcnb.geometry import as_complex, as_xy, fit_similarity, is_mirrored, procrustes

SHAPE = np.array([0, 4, 5 + 3j, 1 + 6j, 2 + 2j])


@given(st.complex_numbers(min_magnitude=0.01, max_magnitude=100))
def test_fit_recovers_similarity_and_detects_reflection(scale):
    moved = scale * SHAPE + 3 - 8j
    fit = fit_similarity(SHAPE, moved)
    assert fit == pytest.approx((scale, 3 - 8j))
    assert fit.inverse(moved) == pytest.approx(SHAPE, abs=1e-9)
    assert not is_mirrored(SHAPE, moved)
    assert is_mirrored(SHAPE, moved.conj())


def test_procrustes_distances_agree_with_scipy():
    rng = np.random.default_rng(0)
    poses = as_complex(rng.normal(size=(6, 1, 2)))
    shapes = poses * (SHAPE + as_complex(rng.normal(0, 0.3, (6, 5, 2)))) + 7
    aligned, mean = procrustes(shapes)
    for shape, fitted in zip(shapes, aligned, strict=True):
        disparity = scipy_procrustes(as_xy(mean), as_xy(shape))[2]
        assert 1 - np.vdot(mean, fitted).real ** 2 == pytest.approx(disparity)
