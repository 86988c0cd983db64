"""`qcnb check`, and the options that all commands that read a cohort share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from qcnb.cli.outputs import print_note
from qcnb.errors import InputError


def _declare_cohort_options(
    control: Annotated[
        str | None, typer.Option(metavar="WORD", help="The group column's word for a control.")
    ] = None,
    names: Annotated[
        str | None,
        typer.Option(
            "--names",
            "--scheme",
            metavar="SCHEME|TABLE",
            help="Names for numbered landmarks: paper, isbi2015, or a table of number and name.",
        ),
    ] = None,
    unit: Annotated[
        str | None,
        typer.Option(
            metavar="px|mm|cm", help="The unit of the coordinates, or of a TPS file's SCALE."
        ),
    ] = None,
    y_axis: Annotated[
        str | None,
        typer.Option(metavar="down|up", help="The direction of y. Default: down, but up in TPS."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to add as a covariate. Can be repeated."),
    ] = None,
    leave_out: Annotated[
        list[str] | None,
        typer.Option(metavar="LANDMARK", help="A landmark to exclude. Can be repeated."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            metavar="ROLE=HEADER",
            help="The header of a column, such as subject=MRN. Can be repeated.",
        ),
    ] = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SUBJECT",
            help="A subject whose image and landmarks you have confirmed. Can be repeated.",
        ),
    ] = None,
    skip_unusable: Annotated[
        bool, typer.Option("--skip-unusable", help="Exclude unusable subjects and continue.")
    ] = False,
) -> None:
    """Declare the keywords of `read_cohort` for typer, which reads options from signatures."""


def _parse_column_assignments(assignments: list[str]) -> dict[str, str]:
    """Return the header by role from the values of --column."""
    columns = {}
    for assignment in assignments:
        role, _, header = assignment.partition("=")
        if not header.strip():
            raise InputError(f'--column is "{assignment}", but must be ROLE=HEADER: subject=MRN.')
        columns[role.strip()] = header.strip()
    return columns


def with_cohort_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the cohort options to `command`, which gets those given as the keywords `options`."""
    shared_parameters = inspect.signature(_declare_cohort_options).parameters
    own_parameters = inspect.signature(command, eval_str=True).parameters
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in (*own_parameters.values(), *shared_parameters.values())
        if parameter.name != "options"
    ]

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        options = {name: arguments.pop(name, None) for name in shared_parameters}
        options["columns"] = _parse_column_assignments(options["columns"] or [])
        command(**arguments, options={name: value for name, value in options.items() if value})

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


@with_cohort_options
def check(
    cohort: Annotated[Path, typer.Argument(help="A cohort table (CSV or xlsx), or a TPS file.")],
    *,
    contact_sheet: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Also draw every subject's landmarks on its image."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing contact sheet.")
    ] = False,
    options: dict[str, Any],
) -> None:
    """List every problem of a cohort. Exit with 1 if any subject is unusable."""
    from qcnb.cohort.options import ReadOptions
    from qcnb.cohort.problems import format_problems
    from qcnb.cohort.reader import validate_cohort

    validation = validate_cohort(cohort, ReadOptions(**options))
    for label, fatal in (("Error", True), ("Note", False)):
        for line in format_problems(
            problem for problem in validation.problems if problem.fatal == fatal
        ):
            typer.echo(f"{label}: {line}")
    typer.echo(validation.summary)
    if contact_sheet:
        from qcnb.cohort.contact_sheet import write_contact_sheet

        paths = write_contact_sheet(
            validation.records, contact_sheet, overwrite=overwrite, inputs=validation.input_paths
        )
        for path in paths:
            print_note(f"Wrote {path}")
    if any(problem.fatal for problem in validation.problems):
        raise typer.Exit(1)
