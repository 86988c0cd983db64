"""The subjects, folds and permutations that all models of a validation share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from qcnb.arrays import BoolArray, IndexArray
from qcnb.errors import InputError, format_list
from qcnb.models.covariates import get_confounders, regroup
from qcnb.models.inference.outcomes import Outcome, read_outcome
from qcnb.models.sample import MIN_GROUP_SIZE, Sample, check_group_sizes, get_scored_sample
from qcnb.models.validation.folds import assign_folds, draw_clusters, shuffle_groups
from qcnb.parallel import map_in_parallel
from qcnb.study import scored

TestSet = float | Iterable[str] | Mapping[str, Any]
MAX_REPEATS, MAX_PERMUTATIONS = 1000, 100_000
MIN_PARALLEL_WORK = 50_000
"""The product of fits and subjects above which workers save more time than their start-up costs."""


@dataclass(frozen=True, eq=False)
class Design:
    """A study with the groups in use, its scored subjects and their folds."""

    study: xr.Dataset
    sample: Sample
    folds: IndexArray
    """(repeat, subject); -1 for the training subjects of a held-out test."""
    settings: dict[str, Any]
    notes: tuple[str, ...]
    target: np.ndarray
    """`sample.is_case`, or the transformed `outcome`; `is_case` then marks its upper half."""
    outcome: Outcome | None
    jobs: int | None
    scheduler: str | None

    @property
    def test_mask(self) -> BoolArray:
        """Which subjects get an out-of-fold score."""
        return self.folds[0] >= 0

    @property
    def fit_count(self) -> int:
        """The number of outer fits of one model, permutations included."""
        return int(np.sum(self.folds.max(axis=1) + 1)) * (1 + self.settings["permutations"])

    @property
    def description(self) -> str:
        """The split, as text."""
        test_count = self.test_mask.sum()
        if not self.test_mask.all():
            return f"trained on {np.sum(~self.test_mask)} subjects, tested on {test_count} others"
        repeats = f"{len(self.folds)} x " if len(self.folds) > 1 else ""
        return f"{repeats}{self.folds.max() + 1}-fold cross-validation of {test_count} subjects"

    def draw_permutations(self) -> list[BoolArray]:
        """Return `is_case` of each permutation."""
        rng, permutations = np.random.default_rng(self.settings["seed"]), []
        for _ in range(self.settings["permutations"]):
            is_case = self.sample.is_case.copy()
            for mask in self.test_mask, ~self.test_mask:
                is_case[mask] = shuffle_groups(is_case[mask], self.sample.clusters[mask], rng)
            permutations.append(is_case)
        return permutations

    def map_fits[T](self, function: Callable[[Any], T], items: Sequence) -> Iterator[T]:
        """Yield `function` of each item in order, in workers if requested or the job is large."""
        is_large = self.fit_count * len(self.target) >= MIN_PARALLEL_WORK
        jobs = (-1 if is_large else 1) if self.jobs is None else self.jobs
        if jobs == 1 and self.scheduler is None:
            yield from map(function, items)
            return
        with closing(
            map_in_parallel(function, items, jobs=jobs, scheduler=self.scheduler)
        ) as results:
            yield from results


def make_design(
    study: xr.Dataset,
    *,
    repeats: int,
    seed: int,
    test: TestSet | None = None,
    permutations: int = 0,
    oahi_cutoff: float | None = None,
    outcome: str | None = None,
    jobs: int | None = 1,
    scheduler: str | None = None,
) -> Design:
    """Validate the parameters, which are those of `evaluate`, and assign the folds."""
    for name, value, minimum, maximum in (
        ("repeats", repeats, 1, MAX_REPEATS),
        ("permutations", permutations, 0, MAX_PERMUTATIONS),
        ("seed", seed, 0, 2**32 - 1),
    ):
        if not minimum <= value <= maximum or value % 1:
            raise InputError(f"{name} is {value}. Give a whole number from {minimum} to {maximum}.")
    regrouped, seed = regroup(study, oahi_cutoff), int(seed)
    target: np.ndarray
    if outcome is None:
        spec, sample = None, get_scored_sample(regrouped)
        target, is_excluded = sample.is_case, scored(study) & ~scored(regrouped)
        note = "The cut-off leaves out those with no exact OAHI"
    else:
        spec, sample, values = read_outcome(regrouped, outcome)
        sample = replace(sample, is_case=_mark_upper_half(values, sample.clusters))
        target, is_excluded = spec.transform(values), scored(regrouped)
        is_excluded[sample.rows], note = False, f"Left out, with no value of {spec.name}"
    excluded = study.variables["subject"].values[is_excluded]
    notes = (f"{note}: {format_list(excluded, quote='')}.",) if len(excluded) else ()
    if test is None:
        folds = assign_repeated_folds(sample.is_case, sample.clusters, int(repeats), seed)
    else:
        test_mask = _select_test_set(regrouped, sample, test, seed)
        _check_test_set(sample, target, test_mask)
        folds = np.where(test_mask, 0, -1)[None]
    settings = {
        "repeats": len(folds),
        "seed": seed,
        "permutations": int(permutations),
        "oahi_cutoff": oahi_cutoff,
    }
    return Design(regrouped, sample, folds, settings, notes, target, spec, jobs, scheduler)


def assign_repeated_folds(
    is_case: BoolArray, clusters: IndexArray, repeats: int, seed: int
) -> IndexArray:
    """Return the (repeat, subject) folds."""
    return np.array([assign_folds(is_case, clusters, seed=(seed, r)) for r in range(repeats)])


def _mark_upper_half(values: np.ndarray, clusters: IndexArray) -> BoolArray:
    """Return the mask of the half of the clusters with the higher mean. It stratifies the folds."""
    clusters = np.unique(clusters, return_inverse=True)[1]
    ranks = (np.bincount(clusters, values) / np.bincount(clusters)).argsort(kind="stable").argsort()
    return ranks[clusters] >= len(ranks) / 2


def _select_test_set(study: xr.Dataset, sample: Sample, test: TestSet, seed: int) -> BoolArray:
    if isinstance(test, float | int):
        if not 0 < test < 1:
            raise InputError(f"test is {test}. Give a fraction between 0 and 1, or subject ids.")
        return draw_clusters(sample.is_case, sample.clusters, test, seed)
    if isinstance(test, str) and "=" in test and test not in sample.ids:
        name, value = test.split("=", 1)
        test = {name.strip(): value}
    if isinstance(test, Mapping):
        masks = [_match_column(study, sample, name, value) for name, value in test.items()]
        return np.all([np.ones(len(sample.ids), bool), *masks], axis=0)
    ids = [test] if isinstance(test, str) else list(map(str, test))
    if unknown_ids := sorted(set(ids) - set(sample.ids)):
        raise InputError(
            f"The test set names {', '.join(unknown_ids)}, which the study does not score: "
            "unknown, without a group, a duplicate, or the reference. Leave them out."
        )
    return np.isin(sample.ids, ids)


def _match_column(study: xr.Dataset, sample: Sample, name: str, value: object) -> BoolArray:
    """Return the mask of the subjects whose column `name` is `value`, in any letter case."""

    def normalize(cell: object) -> str:
        return f"{cell:.10g}" if isinstance(cell, float) else str(cell).strip().casefold()

    column = get_confounders(study, [name]).iloc[sample.rows, 0]
    mask = (column.map(normalize) == normalize(value)).to_numpy()
    if not mask.any():
        raise InputError(
            f'No scored subject has {name} "{value}". The values are '
            f"{format_list(sorted(set(map(str, column))))}."
        )
    return mask


def _check_test_set(sample: Sample, target: np.ndarray, test_mask: BoolArray) -> None:
    split_cluster_mask = ~test_mask & np.isin(sample.clusters, sample.clusters[test_mask])
    if split_cluster_mask.any():
        raise InputError(
            f"{', '.join(sample.ids[split_cluster_mask])} would be trained on while others of "
            "the same cluster are tested. Add them to the test set."
        )
    if len(np.unique(target[test_mask])) < 2:
        needed = "both controls and cases" if target.dtype == bool else "an outcome that varies"
        raise InputError(f"The test set needs {needed}. Make it larger.")
    is_case, clusters = sample.is_case[~test_mask], sample.clusters[~test_mask]
    if target.dtype == bool:
        check_group_sizes(is_case, clusters, "The training set")
    elif (count := len(np.unique(clusters))) < 2 * MIN_GROUP_SIZE:
        raise InputError(
            f"The training set has {count} subject(s), and a model needs {2 * MIN_GROUP_SIZE}. "
            "Make the test set smaller."
        )
