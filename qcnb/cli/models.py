"""`qcnb evaluate` and `qcnb train`."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from qcnb.cli.outputs import (
    check_outputs,
    print_note,
    show_transient_progress_bar,
    write_text_output,
)
from qcnb.errors import InputError
from qcnb.io.output import format_csv

MODEL_CHOICES = "paper, conventional, conventional_top10, procrustes or field"
"""The keys of `qcnb.models.MODELS`. Importing the registry would slow down `--help`."""


def _make_option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar)


Study = Annotated[Path, typer.Argument(metavar="STUDY", help="A file from `qcnb register`.")]
Overwrite = Annotated[bool, _make_option("Replace the output if it exists.", "--overwrite")]
AsJson = Annotated[bool, _make_option("Print the results as JSON.", "--json")]
Report = Annotated[Path | None, _make_option("Write an HTML report.", metavar="FILE")]
Outcome = Annotated[
    str | None, _make_option("Predict this numeric column instead of the group.", metavar="COLUMN")
]
Jobs = Annotated[
    int | None, _make_option("The number of workers; -1 for all cores.  [default: by size]")
]
Scheduler = Annotated[str | None, _make_option("Use this Dask cluster.", metavar="ADDRESS")]
Seed = Annotated[int, _make_option("The random seed of the folds.")]
Cutoff = Annotated[float | None, _make_option("Take as cases those with at least this OAHI.")]
Width = Annotated[int | None, _make_option("Paper model: window width, in vertices.  [default: 9]")]
Alpha = Annotated[float | None, _make_option("Paper model: α, from 0 to 1.  [default: tuned]")]
K = Annotated[int | None, _make_option("Paper model: how many indices to keep.  [default: tuned]")]
Rho = Annotated[float | None, _make_option("Paper model: the search's step.  [default: 0.05]")]
Index = Annotated[
    str | None, _make_option("Paper model: what μ is compared with.", metavar="template|absolute")
]


def evaluate(
    study: Study,
    model: Annotated[
        list[str] | None,
        _make_option(f"{MODEL_CHOICES}. Can be repeated.  [default: all]", metavar="NAME"),
    ] = None,
    outcome: Outcome = None,
    as_json: AsJson = False,
    report: Report = None,
    scores: Annotated[
        Path | None, _make_option("Write each subject's out-of-fold scores as CSV.", metavar="FILE")
    ] = None,
    repeats: Annotated[int, _make_option("How often to repeat the cross-validation.")] = 5,
    test: Annotated[
        str | None,
        _make_option(
            "Score a held-out set instead: a fraction such as 0.3, comma-separated ids, or a "
            "column's value such as site=North.",
            metavar="FRACTION|IDS|COLUMN=VALUE",
        ),
    ] = None,
    permutations: Annotated[int, _make_option("Permutations of the groups, for a p-value.")] = 0,
    covariate: Annotated[
        list[str] | None,
        _make_option("A possible confounder. Can be repeated.  [default: all]", metavar="COLUMN"),
    ] = None,
    oahi_cutoff: Cutoff = None,
    seed: Seed = 0,
    w: Width = None,
    alpha: Alpha = None,
    k: K = None,
    rho: Rho = None,
    index: Index = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Find how well shape separates the groups, or predicts an outcome, by cross-validation."""
    import qcnb

    check_outputs([report, scores], [study], overwrite)
    options: dict[str, Any] = {"covariates": covariate, "repeats": repeats, "seed": seed}
    options |= {"test": _parse_test_set(test), "jobs": jobs, "scheduler": scheduler}
    group_options = _drop_unset(
        permutations=permutations or None,
        oahi_cutoff=oahi_cutoff,
        w=w,
        alpha=alpha,
        k=k,
        rho=rho,
        index=index,
    )
    if outcome is not None and (group_options or len(model or ()) > 1):
        name = next(iter(group_options), "model more than once").replace("_", "-")
        raise InputError(f"--outcome cannot be combined with --{name}. Leave out one of them.")
    result: qcnb.models.Comparison | qcnb.models.RegressionEvaluation
    with qcnb.open_study(study) as opened:
        with show_transient_progress_bar("Evaluating", "fold") as progress:
            if outcome is None:
                result = qcnb.compare(opened, model, progress=progress, **options, **group_options)
                table = result.scores
            else:
                name = model[0] if model else qcnb.models.DEFAULT_MODEL
                result = qcnb.evaluate_regression(
                    opened, outcome, name, progress=progress, **options
                )
                table = result.subjects
        if as_json:
            print(json.dumps(result.to_dict(), indent=2))
            print_note(result.verdict)
        else:
            print(result)
        print_note(*result.notes)
        if scores:
            write_text_output(scores, format_csv(table.reset_index()), overwrite)
        if report:
            if isinstance(result, qcnb.models.Comparison):
                qcnb.figures.write_report(result.study, result, report, overwrite=overwrite)
            else:
                qcnb.figures.write_outcome_report(opened, result, report, overwrite=overwrite)
            print_note(f"Wrote {report}.")


def train(
    study: Study,
    output: Annotated[
        Path, _make_option("The model file to write.", "-o", "--output", metavar="FILE")
    ],
    model: Annotated[str, _make_option(f"{MODEL_CHOICES}.", metavar="NAME")] = "field",
    outcome: Outcome = None,
    sensitivity: Annotated[
        float | None, _make_option("Set the threshold to find this fraction of cases, such as 0.9.")
    ] = None,
    prevalence: Annotated[
        float | None,
        _make_option("The fraction of cases where the model will be used.  [default: the study's]"),
    ] = None,
    oahi_cutoff: Cutoff = None,
    seed: Seed = 0,
    w: Width = None,
    alpha: Alpha = None,
    k: K = None,
    rho: Rho = None,
    index: Index = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a model to a whole study, and save all that prediction needs in one file."""
    import qcnb

    check_outputs([output], [study], overwrite)
    with qcnb.open_study(study) as opened:
        is_identifiable, contents = qcnb.models.describe_privacy(opened)
        print_note(f"Warning: {contents}" if is_identifiable else contents)
        with show_transient_progress_bar("Training", "fold") as progress:
            trained = qcnb.train(
                opened,
                model,
                outcome=outcome,
                sensitivity=sensitivity,
                prevalence=prevalence,
                seed=seed,
                oahi_cutoff=oahi_cutoff,
                jobs=jobs,
                scheduler=scheduler,
                progress=progress,
                **_drop_unset(w=w, alpha=alpha, k=k, rho=rho, index=index),
            )
    qcnb.save_model(trained, output, overwrite=overwrite)
    print(qcnb.models.describe_model(trained))
    print_note(f"Wrote {output}.")


def _drop_unset(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _parse_test_set(text: str | None) -> float | str | list[str] | None:
    if text is None or "=" in text:
        return text
    if re.fullmatch(r"0?\.\d+", text):
        return float(text)
    return [subject.strip() for subject in text.split(",") if subject.strip()]
