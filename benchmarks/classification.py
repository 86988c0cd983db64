"""The tables of docs/results.md, as Markdown.

    QCNB_DATA=DIRECTORY python benchmarks/classification.py [SECTION ...]

No public images have sleep-study results, so none of these tasks says anything about apnea.
"""

import argparse
import os
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.stats import sem
from threadpoolctl import threadpool_limits

import qcnb
from qcnb.geometry import as_complex
from qcnb.models import MODELS, compute_paired_difference, difference_map
from qcnb.study import register_to_reference, scored

SKELETAL_LANDMARKS = ("S", "N", "Or", "Po", "A", "B", "Me", "Go", "PNS", "ANS")
# A hidden landmark other than a lip, and the line from which its distance is measured.
HIDDEN_LANDMARK_TASKS = [
    ("UI", "N", "A"),
    ("LI", "N", "B"),
    ("LI", "A", "Pog"),
    ("PogSoft", "N", "B"),
    ("Ar", "S", "Go"),
    ("Pog", "N", "B"),
    ("UI", "PNS", "ANS"),
    ("Sn", "N", "PogSoft"),
]


def ignore_progress(done, total):
    pass


@cache
def load_cohort(name, **options):
    return qcnb.read_cohort(Path(os.environ["QCNB_DATA"]) / name, **options)


def register_quietly(cohort, **options):
    return qcnb.register_cohort(cohort, progress=ignore_progress, **options).load()


@cache
def get_isbi_study(name, reference="002"):
    """Register an ISBI table to the subject `reference`, or to the default template if None."""
    return register_quietly(load_cohort(f"isbi2015/{name}.csv"), reference=reference)


def assign_groups(study, controls, cases):
    groups = np.full(study.sizes["subject"], "", "U7")
    groups[controls], groups[cases] = "control", "case"
    return study.assign_coords(group=("subject", groups))


def print_table(header, rows):
    for row in header, ["---"] * len(header), *rows:
        print("|", " | ".join(map(str, row)), "|")
    print()


def measure_accuracy():
    """All models on the four cohorts, with the default reference, 10 x 10-fold."""
    schizophrenia = load_cohort("shapes/schizophrenia.csv", control="con")
    for name, study in {
        "lips.csv": get_isbi_study("lips", None),
        "cohort.csv": get_isbi_study("cohort", None),
        "demo (synthetic)": qcnb.demo_study(),
        "schizophrenia.csv": register_quietly(schizophrenia),
    }.items():
        comparison = qcnb.compare(study, repeats=10)
        field, procrustes = comparison["field"], comparison["procrustes"]
        ratio = (1 - field.balanced_accuracy) / (1 - procrustes.balanced_accuracy)
        gain = compute_paired_difference(field, procrustes)
        print(f"{name}: {np.sum(~field.is_case)} controls, {field.is_case.sum()} cases.")
        print(f"field makes {ratio:.2f} x the errors of procrustes, and its balanced accuracy is")
        print("{difference:+.3f} ({low:+.3f} to {high:+.3f})".format_map(gain), *comparison.notes)
        print(comparison.verdict, "\n")
        summary = comparison.summary.drop(columns="accuracy").reset_index()
        print_table(list(summary), summary.to_numpy())


def measure_references():
    """lips.csv under each kind of reference, at the default 5 x 10-fold."""
    cohort, rows, calls = load_cohort("isbi2015/lips.csv"), [], {}
    studies = {"Template (default)": get_isbi_study("lips", None)}
    for start in 0, 1:
        half = register_quietly(replace(cohort, subjects=cohort.subjects[start::2]))
        name = f"Template of half {start + 1}"
        studies[name] = register_to_reference(half, cohort, progress=ignore_progress).load()
    studies["Subject 123 (--random-reference 0)"] = get_isbi_study("lips", "123")
    for name, study in studies.items():
        procrustes, field = qcnb.compare(study, ["procrustes", "field"]).values()
        calls[name] = field.subjects["score"] > 0
        ratio = (1 - field.balanced_accuracy) / (1 - procrustes.balanced_accuracy)
        figures = procrustes.balanced_accuracy, field.balanced_accuracy, field.auc, ratio
        rows.append([name, len(field.ids), *(f"{value:.3f}" for value in figures)])
    header = ["Reference", "Subjects", "procrustes", "field", "field AUC", "Error ratio"]
    print_table(header, rows)
    is_changed = calls["Template of half 1"] != calls["Template of half 2"]
    print(f"The halves' templates disagree on {is_changed.sum()} of {len(is_changed)} calls.\n")


def measure_hidden():
    """Other hidden landmarks and references: the 60 subjects at each end of each measurement."""
    cohort = load_cohort("isbi2015/cohort.csv")
    points = as_complex([subject.points for subject in cohort.subjects])
    points_by_name = dict(zip(cohort.landmarks, points.T, strict=True))
    columns = [cohort.landmarks.index(name) for name in SKELETAL_LANDMARKS]
    subjects = tuple(
        replace(subject, points=subject.points[columns], sources=(), uncertainties=())
        for subject in cohort.subjects
    )
    skeletal_cohort = replace(cohort, subjects=subjects, landmarks=SKELETAL_LANDMARKS)
    rows = []
    for reference in None, "020", "100":
        study = register_quietly(skeletal_cohort, reference=reference)
        indices, errors = np.flatnonzero(scored(study)), []
        for task in HIDDEN_LANDMARK_TASKS:
            point, a, b = (points_by_name[name][indices] for name in task)
            order = indices[np.argsort(((point - a) * np.conj(b - a)).imag / np.abs(b - a))]
            extremes = assign_groups(study, order[:60], order[-60:])
            results = qcnb.compare(extremes, ["procrustes", "field"], repeats=2).values()
            errors.append([1 - result.balanced_accuracy for result in results])
        procrustes, field = np.mean(errors, axis=0)
        win_count = sum(second < first for first, second in errors)
        cells = f"{procrustes:.3f}", f"{field:.3f}", f"{field / procrustes:.2f}"
        rows.append([reference or "Template", *cells, f"{win_count} of {len(errors)}"])
    header = ["Reference", "procrustes errors", "field errors", "Ratio", "field better on"]
    print_table(header, rows)


def measure_shuffles():
    """Twenty permutations of the groups of lips.csv, each with one nested cross-validation."""
    comparison = qcnb.compare(get_isbi_study("lips"), repeats=1, permutations=20)
    nulls = {model: comparison[model].null for model in MODELS}
    rows = [(model, f"{null.mean():.3f}", f"{sem(null):.3f}") for model, null in nulls.items()]
    print_table(["Model", "Mean balanced accuracy", "Standard error"], rows)


def measure_nulls():
    """200 cohorts of 30 + 30 ISBI images, with random groups."""
    study, rng, counts = get_isbi_study("cohort"), np.random.default_rng(0), Counter()
    for seed in range(200):
        order = rng.permutation(np.flatnonzero(scored(study)))
        null = assign_groups(study, order[:30], order[30:60])
        settings = {"w": 3, "alpha": 0.8, "k": 20, "seed": seed}
        permuted = qcnb.evaluate(null, "paper", repeats=1, permutations=39, **settings)
        comparison = qcnb.compare(null, ["paper", "procrustes"], repeats=2, **settings)
        significant = difference_map(null, permutations=199, seed=seed)["significant"]
        paired_p_value = comparison.differences["p_value"][0]
        counts["The difference map flags a patch"] += bool(significant.any())
        counts["The permutation test gives p ≤ 0.05"] += permuted.p_value <= 0.05
        counts["The paired test of two models gives p ≤ 0.05"] += paired_p_value <= 0.05
        for model, result in comparison.items():
            for name in "balanced_accuracy", "auc":
                low, high = result.intervals[name]
                counts[f"{model}: the interval of {name} misses 0.5"] += not low <= 0.5 <= high
    print_table(["Event", "Of 200"], counts.items())


def measure_confounding():
    """The verdict on 100 studies of each kind: random groups, with simulated covariates."""
    study, statuses = get_isbi_study("lips"), ("balanced", "inconclusive", "partial", "confounded")
    count, rows = study.sizes["subject"], []
    for group_size, age_difference, names in (
        (15, 1.8, ["age"]),
        (60, 0, ["age"]),
        (60, 0, ["age", "sex", "bmi"]),
    ):
        rng, counts = np.random.default_rng(0), Counter()
        for _ in range(100):
            order = rng.permutation(np.flatnonzero(scored(study)))
            null = assign_groups(study, order[:group_size], order[-group_size:])
            covariates = {
                "age": rng.uniform(7, 12, count)
                + age_difference * (null["group"].values == "case"),
                "sex": rng.choice(["F", "M"], count),
                "bmi": rng.normal(17, 2.5, count),
            }
            null = null.assign_coords(
                {name: ("subject", covariates[name], {"role": "covariate"}) for name in names}
            )
            counts[qcnb.compare(null, ["procrustes"], repeats=1).confounding] += 1
        cells = f"{group_size} + {group_size}", age_difference, ", ".join(names)
        rows.append([*cells, *(counts[status] for status in statuses)])
    print_table(["Subjects", "Age difference, years", "Covariates", *statuses], rows)


def measure_doctors():
    """Random groups, but one doctor traced the controls and the other the cases."""
    cohort, subjects = load_cohort("isbi2015/cohort.csv"), []
    for index, row in enumerate(np.random.default_rng(0).permutation(140)[:121]):
        subject = cohort.subjects[row]
        group, tracer = ("case", "junior") if index % 2 else ("control", "senior")
        path = Path(os.environ["QCNB_DATA"], "isbi2015", tracer, f"{subject.id}.txt")
        points = qcnb.read_landmarks(path)[["x", "y"]].to_numpy()
        subjects.append(replace(subject, points=points, group=group, covariates={"tracer": tracer}))
    study = register_quietly(replace(cohort, subjects=tuple(subjects)))
    print(qcnb.compare(study, repeats=1), "\n")


def measure_unusual():
    """How often a model of lips.csv flags the ISBI images that it was not trained on."""
    study, cohort = get_isbi_study("lips"), load_cohort("isbi2015/cohort.csv")
    new = [subject for subject in cohort.subjects if subject.id not in study["subject"]]
    swapped = [
        replace(subject, film=other.film)
        for subject, other in zip(new, new[1:] + new[:1], strict=True)
    ]
    # Accepting every subject bypasses the image check, so that the flag alone is measured.
    model, ids, rows = qcnb.train(study), [subject.id for subject in new], []
    for name, subjects in ("Unchanged", new), ("With another person's image", swapped):
        batch = replace(cohort, subjects=tuple(subjects))
        flags = qcnb.predict(model, batch, accept=ids, progress=ignore_progress)["unusual"]
        rows.append((name, f"{flags.sum()} of {len(flags)}"))
    print_table(["New subjects", "Flagged"], rows)


SECTIONS = {
    "accuracy": measure_accuracy,
    "references": measure_references,
    "hidden": measure_hidden,
    "shuffles": measure_shuffles,
    "nulls": measure_nulls,
    "confounding": measure_confounding,
    "doctors": measure_doctors,
    "unusual": measure_unusual,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    names = parser.parse_args().sections or list(SECTIONS)
    if "QCNB_DATA" not in os.environ or set(names) - set(SECTIONS):
        parser.error(f"set QCNB_DATA to the data directory, and choose from {list(SECTIONS)}")
    threadpool_limits(1)
    for measure_section in map(SECTIONS.get, names):
        print(f"## {measure_section.__doc__}\n", flush=True)
        measure_section()
