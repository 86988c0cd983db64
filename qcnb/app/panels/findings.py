"""The Data tab's HTML summaries of a cohort's checks and of a study."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from qcnb.app.session import is_temporary
from qcnb.app.widgets.layout import format_note, format_table
from qcnb.cohort import Problem, ProblemCode
from qcnb.cohort.problems import CohortValidation, format_problems
from qcnb.errors import format_list
from qcnb.study import describe_image_check, get_skipped_subjects

_MAX_FINDINGS = 200
_TABLE_ONLY_MESSAGE = (
    "Only the table was uploaded, without the images and landmark files that it names. Press "
    '"Upload a directory" and choose the one that holds them all, or type the path of the table.'
)


def find_incomplete_subjects(validation: CohortValidation) -> dict[str, list[str]]:
    """Return the missing landmarks of each otherwise usable subject that lacks any or all."""
    missing = {
        record.id: [name for name in validation.landmarks if name not in record.points]
        for record in validation.records
        if record.usable
    }
    return {id_: names for id_, names in missing.items() if names or not validation.landmarks}


def format_findings(validation: CohortValidation, stopped_ids: set[str]) -> str:
    """Return the summary, the errors and the warnings of `validation`.

    The subjects in `stopped_ids`, which a registration refused, are counted as unusable.
    """
    if _is_table_only_upload(validation):
        return format_note(_TABLE_ONLY_MESSAGE, "error")
    errors = format_problems(problem for problem in validation.problems if problem.fatal)
    warnings = format_problems(problem for problem in validation.problems if not problem.fatal)
    incomplete = _describe_incomplete_subjects(validation)
    findings = [(line, "error") for line in errors]
    findings += [(line, "warning") for line in (*incomplete, *warnings)]
    if (hidden_count := len(findings) - _MAX_FINDINGS) > 0:
        findings[_MAX_FINDINGS:] = [(f"And {hidden_count} more: qcnb check lists all.", "info")]
    excluded_ids = stopped_ids.union(find_incomplete_subjects(validation))
    table_name = Path(validation.source).name
    summary = format_note(
        _summarize_without(validation, excluded_ids),
        "info" if errors or excluded_ids else "success",
    )
    return summary + "".join(
        format_note(line.replace(validation.source, table_name), kind) for line, kind in findings
    )


def _summarize_without(validation: CohortValidation, excluded_ids: set[str]) -> str:
    """Return the summary of `validation`, counting `excluded_ids` as unusable."""
    records = [
        replace(record, problems=[Problem("", "")]) if record.id in excluded_ids else record
        for record in validation.records
    ]
    return replace(validation, records=records).summary


def _describe_incomplete_subjects(validation: CohortValidation) -> list[str]:
    subjects_by_missing: dict[tuple[str, ...], list[str]] = {}
    for subject_id, names in find_incomplete_subjects(validation).items():
        subjects_by_missing.setdefault(tuple(names), []).append(subject_id)
    lines = []
    for missing, subject_ids in subjects_by_missing.items():
        subjects = format_list(subject_ids, quote="")
        if len(missing) == len(validation.landmarks):
            lines.append(f"Not traced yet: {subjects}.")
        else:
            lines.append(
                f"{format_list(missing)} is missing for {subjects}. Place it on the Landmarks "
                "tab, or name it under --leave-out."
            )
    return lines


def _is_table_only_upload(validation: CohortValidation) -> bool:
    path = Path(validation.source)
    codes = (ProblemCode.IMAGE_UNREADABLE, ProblemCode.LANDMARKS_UNREADABLE)
    lacks_files = any(problem.code in codes for problem in validation.problems)
    return lacks_files and is_temporary(path) and list(path.parent.iterdir()) == [path]


def format_stored_findings(study: xr.Dataset | None) -> str:
    """Return what `study` records of its cohort's checks."""
    if study is None:
        return format_note("Open a cohort, and every problem in its files is listed here.")
    skipped = get_skipped_subjects(study)
    summary = format_note("This study's cohort was checked before it was registered.", "success")
    return summary + "".join(
        format_note(f"Subject {subject_id} was left out: {reason}.", "warning")
        for subject_id, reason in skipped.items()
    )


def format_study_summary(study: xr.Dataset | None) -> str:
    """Return the counts of `study`, and the notes of its image check."""
    if study is None:
        return format_note(
            "Registration maps a template, the cohort’s mean image, onto each subject."
        )
    groups = study["group"].values
    rows = [
        ("Controls", np.sum(groups == "control")),
        ("Cases", np.sum(groups == "case")),
        ("Without a group", np.sum(groups == "")),
        ("Left out", len(get_skipped_subjects(study))),
        ("Reference", study.attrs["reference"] or "Population template"),
        ("Landmarks", study.sizes["landmark"]),
        ("Maps with folds", np.count_nonzero(study["folds"].values)),
        ("Relaxed landmarks", np.count_nonzero(study["relaxed"].values)),
    ]
    notes = (format_note(line, "warning") for line in describe_image_check(study))
    return format_table(rows) + "".join(notes)
