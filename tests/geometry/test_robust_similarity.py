import numpy as np

from qcnb.geometry.robust_similarity import fit_robust_similarity


def test_fit_recovers_the_scale_and_the_reflection_despite_an_outlier():
    target = np.random.default_rng(0).normal(size=(15, 2)) @ [1, 1j]
    scale = 3 * np.exp(0.7j)
    shape = scale * target + 5 - 2j
    shape[4] += 10
    fit = fit_robust_similarity(np.array([shape, -shape.conj()]), target)
    assert fit.mirrored.tolist() == [False, True]
    np.testing.assert_allclose(fit.scale, scale, rtol=0.005)
    assert np.abs(np.delete(fit.aligned - target, 4, axis=1)).max() < 0.01
