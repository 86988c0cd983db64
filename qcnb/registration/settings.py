"""Registration settings. Lengths are in RMS radii of the reference's landmarks: 44 mm on a head."""

from dataclasses import dataclass

from qcnb.errors import InputError

ALGORITHM = "1"
"""Change this when the same input would give another map, to invalidate stored results."""
MARGIN = 0.62
"""The distance from the landmarks' convex hull within which images are compared and stored."""
PADDING = 0.65
"""The distance from the landmarks' bounding box to the boundary of the grid."""
MAX_POINTS = 1000
MAX_VERTICES = 1_500_000
MAX_CELLS_PER_RADIUS = 256


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keyword settings of `qcnb.register` and `qcnb.register_cohort`.

    Parameters
    ----------
    method : {"direct", "splitting"}
        "direct" minimises the energy by L-BFGS; "splitting" is the paper's slower scheme.
    intensity_weight : float
        The weight of the image term. Zero uses the landmarks alone.
    size_weight : float
        The weight of ``|mu|^2`` relative to ``|grad mu|^2``.
    max_mu : float
        The limit on ``|mu|`` on every triangle. Landmarks that would exceed it are relaxed.
    cells_per_radius : int
        The grid resolution. 64 gives a cell of about 0.7 mm on a head.
    """

    method: str = "direct"
    intensity_weight: float = 90.0
    size_weight: float = 5.0
    max_mu: float = 0.8
    cells_per_radius: int = 64

    def __post_init__(self) -> None:
        rules = {
            "method": (self.method in ("direct", "splitting"), '"direct" or "splitting"'),
            "intensity_weight": (0 <= self.intensity_weight <= 1e6, "from 0 to 1e6"),
            "size_weight": (0 <= self.size_weight <= 1e6, "from 0 to 1e6"),
            "max_mu": (0 < self.max_mu < 1, "between 0 and 1"),
            "cells_per_radius": (
                8 <= self.cells_per_radius <= MAX_CELLS_PER_RADIUS,
                f"from 8 to {MAX_CELLS_PER_RADIUS}",
            ),
        }
        for name, (is_valid, allowed) in rules.items():
            if not is_valid:
                raise InputError(f"{name} is {getattr(self, name)!r}, but must be {allowed}.")
