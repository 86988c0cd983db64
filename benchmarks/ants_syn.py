# /// script
# requires-python = "==3.13.*"
# dependencies = ["antspyx>=0.6.3"]
# ///
"""ANTs SyN-CC on one pair, for registration.py. It runs separately: antspyx needs Python 3.13.

Reads DIRECTORY/pair.npz, and writes the mapped points and the CPU seconds to DIRECTORY/result.npz.
"""

import sys
import time
from pathlib import Path

import ants
import numpy as np
import pandas as pd


def run_syn_cc(images, directory, iterations):
    return ants.registration(
        *images,
        "SyNOnly",
        initial_transform="identity",
        outprefix=f"{directory}/",
        syn_metric="CC",
        syn_sampling=4,
        reg_iterations=iterations,
    )["fwdtransforms"]


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    pair = np.load(directory / "pair.npz")
    images = [ants.from_numpy(pair[name].T.copy()) for name in ("fixed", "moving")]
    run_syn_cc(images, directory, (1, 0, 0))  # Warms up, as the other methods do.
    start = time.process_time()
    transforms = run_syn_cc(images, directory, (40, 20, 5))
    seconds = time.process_time() - start
    points = pd.DataFrame(pair["points"], columns=["x", "y"])
    mapped = ants.apply_transforms_to_points(2, points, transforms).to_numpy()
    np.savez(directory / "result.npz", points=mapped, seconds=seconds)
