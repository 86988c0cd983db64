import numpy as np

from qcnb.geometry import fit_similarity
from qcnb.models.inference.superimposition import select_stable_landmarks


def test_rotated_cluster_with_most_landmarks_does_not_displace_distant_ones():
    cluster = 10 * np.exp(2j * np.pi * np.arange(11) / 11)
    distant = 70 * np.exp(1j * np.linspace(2, 4.5, 8))
    mean = np.concatenate([cluster, distant])
    moved = np.concatenate([cluster * np.exp(0.25j), distant])
    stable = select_stable_landmarks(mean, moved - mean, np.full(len(mean), 0.3))
    displacement = np.abs(fit_similarity(mean[stable], moved[stable])(mean) - moved)
    # Superimposed on the cluster, the distant landmarks would seem to move by 17.
    assert displacement[len(cluster) :].max() < 2
