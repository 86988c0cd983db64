"""The tables of docs/sensitivity.md, as Markdown.

    QCNB_DATA=DIRECTORY python benchmarks/sensitivity.py

Repeats the lips.csv task with each doctor's points and with other references, in the same groups.
"""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from classification import ignore_progress, print_table
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import qcnb
from qcnb.cohort import SCHEMES
from qcnb.models import register_for
from qcnb.study import choose_reference, scored

MODELS = ["paper", "conventional", "procrustes", "field"]
REFERENCE = "002"
CLEAR_SCORE = 0.5  # A score at least this far from zero is a clear prediction.


def replace_landmarks(cohort, directory):
    rows = [SCHEMES["isbi2015"].names.index(name) for name in cohort.landmarks]
    subjects = tuple(
        replace(
            subject,
            points=np.loadtxt(directory / f"{subject.id}.txt", delimiter=",", max_rows=19)[rows],
        )
        for subject in cohort.subjects
    )
    return replace(cohort, subjects=subjects)


def register_cohort_to(cohort, reference=REFERENCE):
    """Swap `reference` with `REFERENCE` in the order, so that the others keep their folds."""
    by_id = {subject.id: subject for subject in cohort.subjects}
    by_id[reference], by_id[REFERENCE] = by_id[REFERENCE], by_id[reference]
    reordered = replace(cohort, subjects=tuple(by_id.values()))
    return qcnb.register_cohort(reordered, reference=reference, progress=ignore_progress).load()


def compare_models(study, seed=0):
    return qcnb.compare(study, MODELS, covariates=[], seed=seed, progress=ignore_progress)


def format_changes(before, after):
    """Format the changed predictions, the clear ones among them, and the median score change."""
    before, after = before.align(after, join="inner")
    changed = (before > 0) != (after > 0)
    clear = changed & (before.abs() >= CLEAR_SCORE)
    return f"{changed.sum()} ({clear.sum()}), {(after - before).abs().median():.2f}"


def measure_repeated_analysis(lips, doctors):
    """Repeat the whole analysis with one change at a time."""
    study = register_cohort_to(lips)
    baseline = compare_models(study)
    runs = {"Other folds (seed 1)": compare_models(study, seed=1)}
    for doctor, cohort in doctors.items():
        runs[f"The {doctor} doctor's points"] = compare_models(register_cohort_to(cohort))
    default = choose_reference(lips)
    label = f"Reference {default}, nearest the mean"
    runs[label] = compare_models(register_cohort_to(lips, default))
    controls = {subject.id for subject in lips.subjects if subject.group == "control"} - {
        REFERENCE,
        default,
    }
    for reference in sorted(np.random.default_rng(0).choice(sorted(controls), 5, replace=False)):
        runs[f"Reference {reference}"] = compare_models(register_cohort_to(lips, str(reference)))
    print_table(
        ["Change", *MODELS],
        [
            [name, *(f"{run[model].balanced_accuracy:.2f}" for model in MODELS)]
            for name, run in {"None": baseline, **runs}.items()
        ],
    )
    print_table(
        ["Change", *MODELS],
        [
            [name, *(format_changes(baseline.scores[model], run.scores[model]) for model in MODELS)]
            for name, run in runs.items()
        ],
    )


def measure_tracer_transfer(senior, junior):
    """Trained on the senior's points; each held-out image is scored with each doctor's."""
    study = register_cohort_to(senior)
    retraced = register_for(
        qcnb.train(study, "procrustes"), junior, progress=ignore_progress
    ).load()
    groups, indices = study["group"].to_numpy(), np.flatnonzero(scored(study))
    folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(indices, groups[indices]))
    rows = []
    for name in MODELS:
        own, other = [], []
        for _, held_out in folds:
            ids = study["subject"].to_numpy()[indices[held_out]]
            training_study = study.assign_coords(
                group=study["group"].where(~study["subject"].isin(ids), "")
            )
            model = qcnb.train(training_study, name, progress=ignore_progress)
            own.append(qcnb.predict(model, study.sel(subject=ids)))
            other.append(qcnb.predict(model, retraced.sel(subject=ids)))
        own, other = (pd.concat(parts).set_index("subject") for parts in (own, other))
        truth = study["group"].sel(subject=list(own.index)).to_numpy()
        accuracies = [balanced_accuracy_score(truth, table["prediction"]) for table in (own, other)]
        rows.append(
            [
                name,
                "{:.2f} → {:.2f}".format(*accuracies),
                format_changes(own["score"], other["score"]),
                f"{(other['score'] - own['score']).mean():+.2f}",
                f"{own['unusual'].sum()} → {other['unusual'].sum()}",
            ]
        )
    print_table(["Model", "Balanced accuracy", "Movement", "Mean shift", "Flagged unusual"], rows)


def main():
    directory = Path(os.environ["QCNB_DATA"], "isbi2015")
    lips = qcnb.read_cohort(directory / "lips.csv")
    doctors = {
        doctor: replace_landmarks(lips, directory / doctor) for doctor in ("senior", "junior")
    }
    senior, junior = (
        np.array([subject.points for subject in cohort.subjects]) for cohort in doctors.values()
    )
    mean_distance = np.linalg.norm(senior - junior, axis=-1).mean() * lips.subjects[0].mm_per_pixel
    print(f"The doctors' points lie {mean_distance:.1f} mm apart on average.\n")
    measure_repeated_analysis(lips, doctors)
    measure_tracer_transfer(**doctors)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
