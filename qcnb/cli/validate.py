"""`qcnb predict` and `qcnb validate`: applying a saved model to a new cohort."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qcnb.cli.cohort import with_cohort_options
from qcnb.cli.models import AsJson, Overwrite, Report, Scheduler
from qcnb.cli.outputs import (
    check_outputs,
    print_note,
    show_transient_progress_bar,
    write_text_output,
)
from qcnb.io.output import format_csv

if TYPE_CHECKING:
    import xarray as xr

    from qcnb.cohort import Cohort

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `qcnb train`.")]
CohortPath = Annotated[Path, typer.Argument(metavar="COHORT", help="The new subjects' table.")]
Detector = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Detect missing landmarks with a file from `qcnb detect`."),
]
Jobs = Annotated[int, typer.Option(help="The number of workers; -1 for all cores.")]


@with_cohort_options
def predict(
    model: ModelPath,
    cohort: CohortPath,
    *,
    options: dict[str, Any],
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="Write the CSV here, not to standard output."),
    ] = None,
    detector: Detector = None,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Score new subjects with a trained model."""
    import pandas as pd

    import qcnb

    trained = _open_model(model, output, [cohort, detector], overwrite)
    subjects, doubtful = _read_subjects(cohort, detector, jobs, options)
    check_outputs([output], subjects.input_paths, overwrite)
    score = partial(qcnb.predict, trained, jobs=jobs, scheduler=scheduler)
    table, causes = _score_usable_subjects(score, subjects, is_detected=bool(detector))
    notes = table.attrs["note"], *table.attrs["notes"]
    if detector:
        included = {*table["subject"], *causes}
        ids = pd.DataFrame({"subject": [one.id for one in subjects if one.id in included]})
        table = ids.merge(table, how="left", on="subject")
        table["why_unscored"] = table["subject"].map(causes)
        table["doubtful"] = table["subject"].map(doubtful | dict.fromkeys(causes, True))
    if output:
        write_text_output(output, format_csv(table), overwrite)
    else:
        print(format_csv(table), end="")
    print_note(*notes)


@with_cohort_options
def validate(
    model: ModelPath,
    cohort: CohortPath,
    *,
    options: dict[str, Any],
    as_json: AsJson = False,
    report: Report = None,
    detector: Detector = None,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Test a trained model on a new cohort whose groups are known."""
    import qcnb

    trained = _open_model(model, report, [cohort, detector], overwrite)
    subjects, _ = _read_subjects(cohort, detector, jobs, options)
    check_outputs([report], subjects.input_paths, overwrite)
    score = partial(qcnb.validate_model, trained, jobs=jobs, scheduler=scheduler)
    result, _ = _score_usable_subjects(score, subjects, is_detected=bool(detector))
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)
    if isinstance(result, qcnb.models.ModelValidation):
        print_note(result.model_description, *([result.batch_statement] if as_json else []))
    print_note(*result.notes)
    if report:
        qcnb.figures.write_validation_report(result, report, overwrite=overwrite)
        print_note(f"Wrote {report}.")


def _open_model(
    path: Path, output: Path | None, other_inputs: Iterable[Path | None], overwrite: bool
) -> "xr.Dataset":
    import qcnb

    check_outputs([output], [path, *filter(None, other_inputs)], overwrite)
    return qcnb.open_model(path)


def _read_subjects(
    path: Path, detector: Path | None, jobs: int, options: dict[str, Any]
) -> tuple["Cohort", dict[str, bool]]:
    """Return the cohort and, with a detector, whether each subject's detection is doubtful."""
    import qcnb

    if detector is None:
        subjects, doubtful = qcnb.read_cohort(path, **options), dict[str, bool]()
    else:
        with show_transient_progress_bar("Detecting", "image") as progress:
            subjects, doubtful = qcnb.tracing.read_detected_cohort(
                path, detector, jobs=jobs, progress=progress, **options
            )
    print_note(*subjects.notes)
    return subjects, doubtful


def _score_usable_subjects[Result](
    score: Callable[..., Result], subjects: "Cohort", *, is_detected: bool
) -> tuple[Result, dict[str, str]]:
    """Return the result of `score`, and the cause for each subject that it had to skip.

    If `is_detected`, a subject whose detected points fail the image check is skipped. A failure of
    traced points is an input error, and still raises.
    """
    from qcnb.study import ImageMismatchError

    with show_transient_progress_bar("Scoring", "subject") as progress:
        try:
            return score(subjects, progress=progress), {}
        except ImageMismatchError as error:
            detected_ids = {subject.id for subject in subjects if "detected" in subject.sources}
            if not (is_detected and error.causes.keys() <= detected_ids):
                raise
            return score(replace(subjects, skip_unusable=True), progress=progress), error.causes
