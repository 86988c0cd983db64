"""All models on the same folds, against each other and against the covariates."""

import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd
import xarray as xr

from qcnb.models.covariates import (
    count_missing,
    describe_missing,
    encode_covariates,
    get_confounders,
    summarize_by_group,
)
from qcnb.models.pipelines import fit_covariate_rule
from qcnb.models.registry import (
    DEFAULT_MODEL,
    MODELS,
    get_model_spec,
    get_unavailable_reason,
    make_features,
    resolve_settings,
)
from qcnb.models.validation.added_value import (
    combine_evaluations,
    compute_auc_gain,
    compute_inner_scores,
    stack_scores,
)
from qcnb.models.validation.confounding import (
    ConfoundingAssessment,
    ConfoundingStatus,
    assess_confounding,
    compute_balance,
)
from qcnb.models.validation.design import TestSet, make_design
from qcnb.models.validation.evaluation import evaluate_covariates, evaluate_model
from qcnb.models.validation.results import (
    METRICS,
    Evaluation,
    compute_paired_difference,
    format_html,
    format_test,
)
from qcnb.progress import Progress, make_step_counter


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Mapping[str, Evaluation]):
    """An `Evaluation` for each model's name, and for "covariates" if the study has any.

    Attributes
    ----------
    study : xarray.Dataset
        With the groups that were used: an OAHI cut-off changes them.
    covariates : pandas.DataFrame
        Text for `covariate`, `control` and `case`, and the `standardised_difference`, which is
        infinite if a covariate separates the groups completely.
    balance : pandas.DataFrame
        By covariate: the absolute standardised `difference`, and whether the tests find it
        `imbalanced` or `equivalent`.
    skipped : dict
        The reason for each model that the landmarks do not allow.
    combined : dict
        The `Evaluation` of each model together with the covariates; empty without covariates.
    missing : dict
        The number of missing values of each covariate that has any.
    """

    study: xr.Dataset
    evaluations: dict[str, Evaluation]
    covariates: pd.DataFrame
    balance: pd.DataFrame
    skipped: dict[str, str]
    combined: dict[str, Evaluation]
    missing: dict[str, int]

    def __getitem__(self, model: str) -> Evaluation:
        return self.evaluations[model]

    def __iter__(self) -> Iterator[str]:
        return iter(self.evaluations)

    def __len__(self) -> int:
        return len(self.evaluations)

    @property
    def table(self) -> pd.DataFrame:
        """By model: each metric, its `_low` and `_high`, and `p_value` after permutations."""
        rows: dict[str, dict[str, float | None]] = {model: {} for model in self}
        for (model, result), name in itertools.product(self.items(), METRICS):
            low, high = result.intervals[name]
            rows[model] |= {name: getattr(result, name), f"{name}_low": low, f"{name}_high": high}
        return self._make_table(rows)

    @property
    def summary(self) -> pd.DataFrame:
        """By model: each metric as text, with its 95% interval, and any `p_value`."""
        return self._make_table({model: result.formatted() for model, result in self.items()})

    @property
    def differences(self) -> pd.DataFrame:
        """Balanced accuracy of the better `model` minus that of the one it is set `against`.

        The columns `difference`, `low`, `high` and `p_value` are not adjusted for multiplicity.
        """
        ranked = sorted(self, key=lambda model: -self[model].balanced_accuracy)
        rows = [
            {
                "model": first,
                "against": second,
                **compute_paired_difference(self[first], self[second]),
            }
            for first, second in itertools.combinations(ranked, 2)
        ]
        columns = ["model", "against", "difference", "low", "high", "p_value"]
        return pd.DataFrame(rows, columns=columns)

    @property
    def added_value(self) -> pd.DataFrame:
        """By model: `auc_gain` of shape + covariates over the covariates alone, on the same folds.

        `low` and `high` are its 95% interval, and `p_value` is below 0.05 if `low` is above zero.
        `auc` and `covariates_auc` are the two AUCs. Without covariates there are no rows.
        """
        rows = {
            model: [
                *compute_auc_gain(result, self["covariates"]).values(),
                result.auc,
                self["covariates"].auc,
            ]
            for model, result in self.combined.items()
        }
        columns = ["auc_gain", "low", "high", "p_value", "auc", "covariates_auc"]
        return pd.DataFrame.from_dict(rows, "index", float, columns).rename_axis("model")

    @property
    def scores(self) -> pd.DataFrame:
        """By subject: the `group`, and each model's mean out-of-fold score."""
        groups = next(iter(self.values())).subjects[["group"]]
        return groups.assign(**{model: result.subjects["score"] for model, result in self.items()})

    @property
    def best(self) -> Evaluation:
        """The shape model with the highest balanced accuracy."""
        shape = (result for model, result in self.items() if model != "covariates")
        return max(shape, key=lambda result: result.balanced_accuracy)

    @property
    def headline(self) -> Evaluation:
        """The default model's evaluation, or the first model's if the default was not run.

        Unlike `best`, it is not selected by its result, so its accuracy is unbiased.
        """
        return self.get(DEFAULT_MODEL, next(iter(self.values())))

    @property
    def confounding(self) -> ConfoundingStatus:
        """One of "unchecked", "balanced", "inconclusive", "partial" and "confounded"."""
        return self._assessment.status

    @property
    def confounded(self) -> bool:
        """Whether `confounding` is "partial" or "confounded"."""
        return self.confounding in ("partial", "confounded")

    @property
    def imbalanced(self) -> tuple[str, ...]:
        """The names of the covariates in which the groups differ."""
        return self._assessment.imbalanced

    @property
    def verdict(self) -> str:
        """`confounding` and its evidence as text. The first sentence is the conclusion."""
        return self._assessment.verdict

    @cached_property
    def _assessment(self) -> ConfoundingAssessment:
        combined = self.combined.get(self.headline.model)
        return assess_confounding(self.headline, self.get("covariates"), self.balance, combined)

    @property
    def notes(self) -> tuple[str, ...]:
        """The distinct notes of all models, and the reasons in `skipped`."""
        notes = [note for result in self.values() for note in result.notes]
        return tuple(dict.fromkeys([*notes, *self.skipped.values()]))

    def to_dict(self) -> dict[str, Any]:
        """Return `confounding`, `added_value`, and each model's metrics and differences."""
        output: dict[str, Any] = {model: result.to_dict() for model, result in self.items()}
        for model, result in self.items():
            output[model]["against"] = {
                name: compute_paired_difference(result, other)
                for name, other in self.items()
                if name != model
            }
        if "covariates" in self:
            names = "confounding", "confounded", "imbalanced", "verdict"
            output["covariates"] |= {name: getattr(self, name) for name in names}
            output["covariates"]["missing"] = self.missing
        added_value = self.added_value.to_dict("index")
        return output | {"confounding": self.confounding, "added_value": added_value}

    def _make_table(self, rows: dict[str, dict[str, Any]]) -> pd.DataFrame:
        for model, result in self.items():
            if result.p_value is not None:
                rows[model]["p_value"] = result.p_value
        return pd.DataFrame.from_dict(rows, "index").rename_axis("model")

    def _get_title(self) -> str:
        prefix = "Synthetic cohort: " if self.headline.synthetic else ""
        return f"{prefix}{self.headline.validation}, with 95% intervals"

    def __repr__(self) -> str:
        table = self.summary.rename_axis(None).to_string(float_format="{:.3g}".format)
        lines, headline = [self._get_title(), table], self.headline
        if len(self) > 1:
            lines += ["", f"Balanced accuracy of {headline.model}, minus that of"]
        for name, other in self.items():
            if other is not headline:
                test = compute_paired_difference(headline, other).values()
                lines.append(f"  {name:18} {format_test(*test)}")
        if self.combined:
            lines += ["", "AUC gained by adding shape to the covariates"]
        for model, row in self.added_value.iterrows():
            lines.append(f"  {model:18} {format_test(*row.iloc[:4])}")
        return "\n".join([*lines, "", textwrap.fill(self.verdict, 100)])

    def _repr_html_(self) -> str:
        table = self.summary.rename_axis(None)
        return format_html(self._get_title(), table, (self.verdict, *self.notes))


def compare(
    study: xr.Dataset,
    models: Sequence[str] | None = None,
    *,
    covariates: Sequence[str] | None = None,
    repeats: int = 5,
    seed: int = 0,
    test: TestSet | None = None,
    permutations: int = 0,
    oahi_cutoff: float | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Comparison:
    """Evaluate several models, and one of the covariates alone, on the same folds.

    Parameters
    ----------
    study : xarray.Dataset
    models : list of str, optional
        By default, all that the landmarks allow.
    covariates : list of str, optional
        The possible confounders. By default, all covariates but the sleep indices, and where they
        vary: pixel size, scale source, mirroring, inversion and the source of the landmarks.
    repeats, seed, test, permutations, oahi_cutoff, jobs, scheduler, progress, **settings
        As in `evaluate`. Each setting goes to the models that have it.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import qcnb
    >>> comparison = compare(qcnb.demo_study(), ["procrustes"], repeats=1)
    >>> list(comparison), comparison.imbalanced
    (['procrustes', 'covariates'], ('bmi',))
    """
    design = make_design(
        study,
        repeats=repeats,
        seed=seed,
        test=test,
        permutations=permutations,
        oahi_cutoff=oahi_cutoff,
        jobs=jobs,
        scheduler=scheduler,
    )
    reasons = {} if models else {model: get_unavailable_reason(study, model) for model in MODELS}
    names = [models] if isinstance(models, str) else models
    names = names or [model for model, reason in reasons.items() if not reason]
    # If no model has settings, passing them to all raises the error that names them.
    configurable = [model for model in names if get_model_spec(model).default_settings] or names
    model_settings = {
        model: resolve_settings(model, settings if model in configurable else {}) for model in names
    }
    for model in names:
        make_features(study, model, model_settings[model])  # Raises before any long computation.
    sample = design.sample
    table = get_confounders(study, covariates).iloc[sample.rows]

    step = make_step_counter(progress, design.fit_count * (len(model_settings) + (not table.empty)))
    evaluations, inner_scores, combined = {}, {}, {}
    for model, values in model_settings.items():
        evaluations[model], fit, X = evaluate_model(design, model, values, step)
        inner_scores[model] = None if table.empty else compute_inner_scores(design, fit, X)
    if not table.empty:
        baseline, X = evaluate_covariates(design, table, step), encode_covariates(table)
        baseline_inner = compute_inner_scores(design, partial(fit_covariate_rule, X), X)
        for model, shape in evaluations.items():
            inner = inner_scores[model], baseline_inner
            scores = stack_scores(design, (shape.scores, baseline.scores), inner)
            combined[model] = combine_evaluations(shape, baseline, scores)
        notes = *baseline.notes, *describe_missing(table)
        evaluations["covariates"] = replace(baseline, notes=notes)
    return Comparison(
        study=design.study,
        evaluations=evaluations,
        covariates=summarize_by_group(table, sample.is_case),
        balance=compute_balance(table, sample.is_case, sample.clusters),
        skipped={model: reason for model, reason in reasons.items() if reason},
        combined=combined,
        missing=count_missing(table),
    )
