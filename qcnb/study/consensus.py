"""The robust mean of a sample's edge maps, with which each subject's image is compared."""

from dataclasses import dataclass, field
from math import nan
from operator import itemgetter

import numpy as np

from qcnb.arrays import FloatArray
from qcnb.study.image_agreement import (
    MIN_COMMON_SHIFT_GAIN,
    Agreement,
    EdgeMap,
    Frame,
    compute_correlation_matrix,
)

_REFINEMENT_COUNT = 3
_MIN_MEMBER_SHARE = 1 / 3
"""About one in six mismatched images agrees with a given other one by chance."""
_CHANCE_GAIN_FACTOR = 3.0
"""Divided by the squared subject count: the gain of a common shift that chance can add."""
_MIN_RELATIVE_CORRELATION, _MIN_WARP_GAIN = 0.7, 1.1
_MARGINAL_PEAK_RATIO, _DECISIVE_PEAK_RATIO = 1.25, 2.0
_MIN_INTERIOR_CONTRAST, _MIN_POLARITY_SUBJECTS = 0.1, 8


@dataclass(frozen=True)
class Consensus:
    """The sum of the warped edges of the subjects whose images agree with each other."""

    frame: Frame
    template: FloatArray
    signs: dict[str, int] = field(default_factory=dict)
    """Each member's weight in `template`: -1 for a negative image, else 1."""
    median_correlation: float = nan
    """The members' median leave-one-out correlation; NaN if the template is a single image."""

    def measure_agreement(self, subject_id: str, edge_map: EdgeMap) -> Agreement:
        """Compare a subject's image with the template, less its own contribution."""
        sign = self.signs.get(subject_id, 0)
        if sign and len(self.signs) == 1:
            return Agreement(nan, np.inf, nan, sign < 0, None)
        return self.frame.measure_agreement(self.template - sign * edge_map.warped, edge_map)

    def is_match(self, agreement: Agreement) -> bool:
        """Return whether the correlation peaks at the landmarks, and not merely by chance."""
        # Atypical anatomy also correlates weakly, but its own landmarks raise the correlation.
        is_chance_peak = (
            agreement.correlation < _MIN_RELATIVE_CORRELATION * self.median_correlation
            and agreement.peak_ratio < _DECISIVE_PEAK_RATIO
            and (
                agreement.warp_gain < _MIN_WARP_GAIN or agreement.peak_ratio < _MARGINAL_PEAK_RATIO
            )
        )
        return agreement.is_peak and not is_chance_peak


def build_consensus(
    frame: Frame, edge_maps: dict[str, EdgeMap]
) -> tuple[Consensus | None, complex | None]:
    """Find the largest set of mutually consistent images whose landmarks share no offset.

    Return it, or None if there is none; and the translation, in cells, that would correct the
    landmarks of a set that was rejected for its offset.
    """
    remaining = dict(edge_maps)
    min_member_count = max(_MIN_MEMBER_SHARE * len(edge_maps), min(len(edge_maps), 2), 1)
    candidates, common_shift = [], None
    while len(remaining) >= min_member_count:
        consensus = _grow_consensus(frame, remaining)
        if len(consensus.signs) < min_member_count:
            break
        member_count, shift, gain = len(consensus.signs), 0j, 0.0
        if member_count > 2:
            members = [edge_maps[subject_id] for subject_id in consensus.signs]
            shift, gain = frame.find_common_shift(members, list(consensus.signs.values()))
        if gain < MIN_COMMON_SHIFT_GAIN + _CHANCE_GAIN_FACTOR / member_count**2:
            rank = (gain < MIN_COMMON_SHIFT_GAIN, member_count * consensus.median_correlation)
            candidates.append((rank, consensus))
        else:
            common_shift = shift
        remaining = {key: edge_maps[key] for key in remaining if key not in consensus.signs}
    return max(candidates, key=itemgetter(0))[1] if candidates else None, common_shift


def orient_consensus(
    consensus: Consensus, edge_maps: dict[str, EdgeMap], known_signs: dict[str, int], is_head: bool
) -> Consensus:
    """Decide which polarity is positive: agreement shows only that two images are opposite.

    Earlier decisions (`known_signs`) come first. Otherwise the majority decides, unless it is
    narrow or the images are head X-rays: then the landmarks' hull is made the brighter part.
    """
    signs = consensus.signs
    majority = np.mean(list(signs.values()))
    contrast = np.mean([sign * edge_maps[key].interior_contrast for key, sign in signs.items()])
    vote: float = sum(sign * known_signs.get(key, 0) for key, sign in signs.items())
    if not vote:
        is_clear = len(signs) >= _MIN_POLARITY_SUBJECTS and abs(contrast) > _MIN_INTERIOR_CONTRAST
        vote = contrast if abs(majority) < 1 / 3 or (is_head and is_clear) else majority
    if vote >= 0:
        return consensus
    flipped_signs = {key: -sign for key, sign in signs.items()}
    return Consensus(
        consensus.frame, -consensus.template, flipped_signs, consensus.median_correlation
    )


def _grow_consensus(frame: Frame, edge_maps: dict[str, EdgeMap]) -> Consensus:
    """Start from the most typical image, and alternate between selecting and averaging."""
    edges = {key: edge_map.warped for key, edge_map in edge_maps.items()}
    vectors = np.array([values[:, frame.region].ravel() for values in edges.values()])
    sorted_correlations = np.sort(np.abs(compute_correlation_matrix(vectors)), axis=1)
    neighbor_count = 2 + int(_MIN_MEMBER_SHARE * len(edges))
    seed_id = list(edges)[sorted_correlations[:, -neighbor_count:].sum(axis=1).argmax()]
    consensus = Consensus(frame, edges[seed_id], {seed_id: 1})
    for _ in range(_REFINEMENT_COUNT):
        agreements = {key: consensus.measure_agreement(key, edge_maps[key]) for key in edges}
        matches = {key: value for key, value in agreements.items() if consensus.is_match(value)}
        if not matches:
            return Consensus(frame, 0 * consensus.template)
        signs = {key: -1 if value.is_negative else 1 for key, value in matches.items()}
        correlations = [one.correlation for one in matches.values() if one.peak_ratio < np.inf]
        consensus = Consensus(
            frame,
            np.sum([sign * edges[key] for key, sign in signs.items()], axis=0),
            signs,
            float(np.median(correlations)) if correlations else nan,
        )
    return consensus
