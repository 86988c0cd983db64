"""`qcnb detect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qcnb.cli.cohort import with_cohort_options
from qcnb.cli.outputs import print_note, show_transient_progress_bar

if TYPE_CHECKING:
    from qcnb.cohort import CohortValidation


@with_cohort_options
def detect(
    cohort: Annotated[
        Path, typer.Argument(help="The cohort table. A row without landmarks is untraced.")
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIRECTORY", help="Where to write the results."),
    ],
    *,
    options: dict[str, Any],
    detector: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use this detector, and train none.")
    ] = None,
    jobs: Annotated[int, typer.Option(help="The number of workers; -1 for every core.")] = -1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask cluster.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace earlier results, but no reviewed point.")
    ] = False,
) -> None:
    """Learn the landmarks from the traced images, and detect them on the rest.

    Writes cohort.csv, landmarks.csv, detector.nc and a contact sheet. If it is interrupted, the
    same command resumes.
    """
    from qcnb.cohort.problems import format_problems
    from qcnb.tracing.batch import DETECTION_CODES
    from qcnb.tracing.output import CONTACT_SHEET_NAME, write_detected_cohort

    with show_transient_progress_bar("Detecting", "step") as progress:
        detection = write_detected_cohort(
            cohort,
            output,
            detector,
            overwrite=overwrite,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
            **options,
        )
    problems = detection.validation.problems
    print_note(
        *format_problems(problem for problem in problems if problem.code not in DETECTION_CODES)
    )
    typer.echo(detection.summary)
    print_note(
        f"Wrote {output}. Look at {output / CONTACT_SHEET_NAME}, most doubtful first. Then:",
        f"  {_format_register_command(detection.validation, output)}",
    )


def _format_register_command(validation: CohortValidation, directory: Path) -> str:
    """Return the command that registers the cohort in `directory`, with the options it needs."""
    from qcnb.cohort import build_cohort
    from qcnb.cohort.writer import COHORT_FILE_NAME
    from qcnb.errors import InputError

    options = validation.options.to_keywords()
    try:
        build_cohort(validation)
    except InputError:
        options["skip_unusable"] = True
    arguments = ["qcnb", "register", str(directory / COHORT_FILE_NAME), "-o", "study.nc"]
    for name, values in options.items():
        flag = f"--{name.replace('_', '-')}"
        for value in values if isinstance(values, tuple) else [values]:
            arguments += [flag] if value is True else [flag, value]
    return " ".join(f'"{argument}"' if " " in argument else argument for argument in arguments)
