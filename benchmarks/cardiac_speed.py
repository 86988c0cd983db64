"""Time a whole beat on the default heart against fim-python's activation of the same heart.

fim-python (AGPL) is a peer for this script only: `pip install fim-python`.
"""

import itertools
import timeit

import numpy as np
from fimpy.solver import create_fim_solver
from threadpoolctl import threadpool_limits

from qcnb import cardiac
from qcnb.cardiac.beat import SPEED_PER_ROOT_C


def make_tetrahedra(labels):
    """Cut each cube of voxel centres in six, and keep the pieces with four tissue corners."""
    number = np.full(np.add(labels.shape, 1), -1)
    voxels = np.argwhere(labels >= 0)
    number[tuple(voxels.T)] = np.arange(len(voxels))
    paths = [np.cumsum([[0, 0, 0], *order], axis=0) for order in itertools.permutations(np.eye(3))]
    corners = voxels[:, None, None] + np.array(paths, int)
    pieces = number[tuple(np.moveaxis(corners, -1, 0))].reshape(-1, 4)
    return voxels, pieces[pieces.min(axis=1) >= 0]


def main():
    heart = cardiac.make_heart(seed=0)
    voxels, pieces = make_tetrahedra(heart.labels)
    kept, pieces = np.unique(pieces, return_inverse=True)
    c = np.array(cardiac.CALIBRATION["normal"])[heart.labels[heart.labels >= 0]]
    tensors = SPEED_PER_ROOT_C**2 * c[:, None, None] * heart.make_tensors()
    # The peer takes a tensor for each piece. The mean thickens the fast layers a little.
    metrics = tensors[kept][pieces].mean(axis=1)
    solver = create_fim_solver(voxels[kept] * heart.spacing_mm, pieces, metrics, device="cpu")
    stimuli = np.searchsorted(kept, heart.stimuli)

    def peer():
        return solver.comp_fim(stimuli, np.zeros(len(stimuli)))

    # The first calls warm both up. Neither is charged for preparing the heart.
    ours, theirs = cardiac.simulate(heart).activation_ms[heart.labels >= 0][kept], peer()
    our_s = min(timeit.repeat(lambda: cardiac.simulate(heart), number=1, repeat=5))
    their_s = min(timeit.repeat(peer, number=1, repeat=2))
    print(f"{len(voxels):,} voxels of {heart.spacing_mm} mm; {len(pieces):,} tetrahedra")
    print(f"qcnb, activation and twelve leads: {our_s:.3f} s; latest time {ours.max():.1f} ms")
    print(f"fim-python, activation alone: {their_s:.3f} s; latest time {theirs.max():.1f} ms")
    print(f"Correlation of the activation times: {np.corrcoef(ours, theirs)[0, 1]:.3f}")
    print(f"Time, qcnb / fim-python: {our_s / their_s:.4f} (target: at most 0.1)")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
