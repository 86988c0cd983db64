"""The plain-text summary of a detector and of its results on a cohort."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from qcnb.errors import format_list
from qcnb.tracing.detector_file import get_error_table

if TYPE_CHECKING:
    from qcnb.tracing.batch import CohortDetection

_COLUMN_COUNT = 4
# By the largest tracing count for which each holds. docs/detection.md has the learning curve.
_ADVICE = {
    4: "More tracings would lower these errors, and make their estimates reliable. Trace ten.",
    24: "More tracings would help a little: on X-rays, twice as many lower the error by under 10%.",
    np.inf: "More tracings would help little. Review the doubtful images instead.",
}


def describe_detector(detector: xr.Dataset) -> str:
    """Return each landmark's cross-validated error, and whether more tracings would help."""
    table, tracing_count = get_error_table(detector), int(detector["tracing_count"])
    kind = "synthetic " if detector.attrs["synthetic"] else ""
    lines = [
        f"Detector: trained on {tracing_count} traced and {detector.attrs['untraced_count']} "
        f"untraced {kind}images."
    ]
    if table["error"].isna().all():
        return f"{lines[0]}\nIts error cannot be measured from one tracing. Trace ten."
    lines.append(
        f"Cross-validated error: {table['error'].mean():.2f} {table['unit'][0]} on average. "
        "It includes the imprecision of the tracings."
    )
    width = table["landmark"].str.len().max()
    cells = [
        f"{name:>{width}} {'-' if np.isnan(error) else f'{error:.2f}':>6}"
        for name, error in zip(table["landmark"], table["error"], strict=True)
    ]
    lines += [
        "  " + "    ".join(cells[start : start + _COLUMN_COUNT])
        for start in range(0, len(cells), _COLUMN_COUNT)
    ]
    lines.append(next(text for limit, text in _ADVICE.items() if tracing_count <= limit))
    is_rare = table["traced_count"] < min(5, tracing_count)
    if is_rare.any():
        names = format_list(table["landmark"][is_rare])
        lines.append(f"Traced on fewer than five images, so trace these on more: {names}.")
    return "\n".join(lines)


def describe_detection(detection: CohortDetection) -> str:
    """Return what was detected, and which subjects to check, review or trace."""
    subject_count = len(detection.validation.records)
    outliers = [
        f"{subject_id} ({', '.join(names)})"
        for subject_id, names in detection.outlier_landmarks.items()
    ]
    ids_by_label = {
        "No object found, so no points detected": detection.not_found_ids,
        "Outlier tracings, which disagree with the others": outliers,
        "Doubtful, to review before any analysis": detection.doubtful_ids,
        "Review or trace next, least certain first": detection.suggested_ids,
    }
    return "\n".join(
        [
            f"Detected landmarks on {len(detection.doubts)} of {subject_count} images.",
            *(
                f"{label}: {format_list(items, quote='', max_count=30)}."
                for label, items in ids_by_label.items()
                if items
            ),
        ]
    )
