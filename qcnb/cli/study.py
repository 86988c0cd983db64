"""`qcnb demo` and `qcnb register`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qcnb.cli.cohort import with_cohort_options
from qcnb.cli.outputs import print_note
from qcnb.errors import InputError
from qcnb.io.output import check_not_input

if TYPE_CHECKING:
    import xarray as xr


def demo(
    directory: Annotated[Path, typer.Argument(help="Where to write cohort.csv and its files.")],
    controls: Annotated[int, typer.Option(min=1, help="The number of controls.")] = 60,
    cases: Annotated[int, typer.Option(min=0, help="The number of cases.")] = 60,
    effect: Annotated[float, typer.Option(help="The groups' difference; 0 for none.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="The random seed.")] = 0,
    traced: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            help="Keep the landmarks of only N varied subjects, to try `qcnb detect`.",
        ),
    ] = None,
) -> None:
    """Write the synthetic cohort: images, landmarks and a table."""
    from qcnb.cohort import write_demo

    typer.echo(
        write_demo(
            directory, controls=controls, cases=cases, effect=effect, seed=seed, traced=traced
        )
    )


@with_cohort_options
def register(
    cohort: Annotated[Path, typer.Argument(help="The cohort table, or a file of many subjects.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The study file to write.")],
    *,
    options: dict[str, Any],
    reference: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Register to this subject, not to a template."),
    ] = None,
    random_reference: Annotated[
        int | None,
        typer.Option(metavar="SEED", min=0, help="Register to a random control (the paper's way)."),
    ] = None,
    new_template: Annotated[
        bool,
        typer.Option(
            "--new-template", help="With --overwrite: rebuild the template, and register everyone."
        ),
    ] = False,
    method: Annotated[str, typer.Option(metavar="direct|splitting", help="The solver.")] = "direct",
    max_mu: Annotated[float, typer.Option(help="Relax landmarks that force |mu| over it.")] = 0.8,
    jobs: Annotated[int, typer.Option(help="The number of workers; -1 for all cores.")] = -1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask cluster.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the study; unchanged subjects are reused.")
    ] = False,
) -> None:
    """Check a cohort and register it. If it is interrupted, the same command resumes."""
    import qcnb
    from qcnb.study.workers import Workers

    if (reference is not None) + (random_reference is not None) + new_template > 1:
        raise InputError("Give only one of --reference, --random-reference and --new-template.")
    check_not_input(output, [cohort])
    subjects = qcnb.read_cohort(cohort, **options)
    print_note(*subjects.notes)
    # The workers start while this process imports the registration and checks the images.
    # An update may have only a few subjects to register.
    with Workers(jobs, scheduler).start_processes(0 if output.exists() else len(subjects)):
        if random_reference is not None:
            reference = qcnb.study.choose_reference(subjects, seed=random_reference)
        study = qcnb.register_cohort(
            subjects,
            reference=reference,
            new_template=new_template,
            output=output,
            overwrite=overwrite,
            jobs=jobs,
            scheduler=scheduler,
            method=method,
            max_mu=max_mu,
        )
    with study:
        print_note(*qcnb.study.describe_image_check(study))
        typer.echo(f"{output}: {_format_summary(study)}")


def _describe_reference(study: "xr.Dataset") -> str:
    if study.attrs["reference"]:
        return study.attrs["reference"]
    if "reference_film" not in study:
        return "the mean shape"
    image_count = study["reference_film"].attrs["image_count"]
    return f"a template of {image_count} image{'' if image_count == 1 else 's'}"


def _format_summary(study: "xr.Dataset") -> str:
    from qcnb.study import get_relaxed_table

    noun = "synthetic subjects" if study.attrs["synthetic"] else "subjects"
    lines = [
        f"{study.sizes['subject']} {noun} registered to {_describe_reference(study)}; "
        f"{int(study['folds'].sum())} folded triangles; "
        f"largest |mu| {float(study['max_mu'].max()):.2f}."
    ]
    lines += [
        f"Subject {row.subject}: {row.landmark} conflicts with its neighbours, and was relaxed by "
        f"{row.residual:.3g} {row.unit}."
        for row in get_relaxed_table(study).itertuples()
    ]
    return "\n".join(lines)
