"""`qcnb agreement`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from qcnb.cli.cohort import with_cohort_options
from qcnb.cli.models import AsJson, Overwrite, Report
from qcnb.cli.outputs import check_outputs, print_note


@with_cohort_options
def agreement(
    cohort_a: Annotated[Path, typer.Argument(help="The cohort table of the first tracing.")],
    cohort_b: Annotated[Path, typer.Argument(help="That of the second, with the same ids.")],
    *,
    as_json: AsJson = False,
    report: Report = None,
    overwrite: Overwrite = False,
    options: dict[str, Any],
) -> None:
    """Measure how well two tracings of the same images agree."""
    import qcnb

    check_outputs([report], [cohort_a, cohort_b], overwrite)
    first, second = (qcnb.read_cohort(path, **options) for path in (cohort_a, cohort_b))
    check_outputs([report], [*first.input_paths, *second.input_paths], overwrite)
    result = qcnb.measure_agreement(first, second)
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)
    print_note(*dict.fromkeys([*first.notes, *second.notes]), *result.notes)
    if report:
        qcnb.figures.write_agreement_report(result, report, overwrite=overwrite)
        print_note(f"Wrote {report}.")
