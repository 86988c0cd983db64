import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import qcnb
from qcnb.study import extract_reference, register_to_reference, scored

TEMPLATE_VARIABLES = ["reference_points", "reference_film"]


@pytest.fixture
def update_study(register_coarsely, tmp_path):
    """Register to one output file. Return the study and the number of subjects registered."""

    def update_study(cohort, subjects=None, **options):
        totals = [0]
        cohort = replace(cohort, subjects=tuple(subjects or cohort.subjects))
        options = {"overwrite": True, "progress": lambda done, _: totals.append(done)} | options
        with register_coarsely(cohort, output=tmp_path / "study.nc", **options) as study:
            return study.load(), max(totals)

    return update_study


def move_first_landmark(subject):
    return replace(subject, points=subject.points + 2 * np.eye(len(subject.points), 2))


def test_default_reference_is_a_template_and_every_subject_is_scored(coarse_study):
    assert coarse_study.attrs["reference"] == ""
    assert scored(coarse_study).all()
    assert extract_reference(coarse_study).reference_film.attrs["image_count"] == 12
    assert coarse_study.max_mu.min() > 0.02


def test_template_ignores_groups_order_duplicates_and_workers(
    rendered_cohort, register_coarsely, coarse_study
):
    subjects = [replace(subject, group="") for subject in rendered_cohort.subjects[::-1]]
    subjects.append(replace(subjects[0], id="copy", duplicate_of=subjects[0].id))
    study = register_coarsely(replace(rendered_cohort, subjects=tuple(subjects)), jobs=-1)
    assert study[TEMPLATE_VARIABLES].identical(coarse_study[TEMPLATE_VARIABLES])


def test_landmarks_alone_use_the_mean_shape(rendered_cohort, register_coarsely):
    subjects = tuple(replace(subject, film=None) for subject in rendered_cohort)
    study = register_coarsely(replace(rendered_cohort, subjects=subjects))
    assert study.attrs["reference"] == ""
    assert "reference_film" not in study
    # Maps from the mean shape cancel on average, which those from one subject would not.
    assert abs(study.displacement.mean("subject")).max() < 0.03 * abs(study.displacement).max()


def test_new_subject_is_registered_like_a_training_subject(rendered_cohort, coarse_study):
    cohort = replace(rendered_cohort, subjects=(rendered_cohort["P002"],))
    study = register_to_reference(coarse_study, cohort)
    assert np.array_equal(study.mu[0], coarse_study.mu.sel(subject="P002"))


def test_template_is_kept_until_a_new_one_is_requested(rendered_cohort, update_study, coarse_study):
    first, *others = rendered_cohort.subjects
    earlier_subjects = [move_first_landmark(first), *others[:-2]]
    earlier, _ = update_study(rendered_cohort, earlier_subjects)
    assert update_study(rendered_cohort, earlier_subjects, overwrite=False)[1] == 0
    study, registered_count = update_study(rendered_cohort)
    assert registered_count == 3
    assert study[TEMPLATE_VARIABLES].identical(earlier[TEMPLATE_VARIABLES])
    assert update_study(rendered_cohort, overwrite=False)[1] == 0
    with pytest.raises(qcnb.InputError, match="already exists"):
        update_study(rendered_cohort, overwrite=False, new_template=True)
    study, registered_count = update_study(rendered_cohort, new_template=True)
    assert registered_count == 12
    assert study.identical(coarse_study)
    assert update_study(rendered_cohort, overwrite=False, new_template=True)[1] == 0


@pytest.mark.parametrize("change", ["settings", "landmarks", "subjects"])
def test_template_is_rebuilt_if_no_record_can_be_reused(
    rendered_cohort, update_study, register_coarsely, change
):
    cohort, options = replace(rendered_cohort, subjects=rendered_cohort.subjects[:6]), {}
    update_study(cohort)
    if change == "settings":
        options = {"cells_per_radius": 24}
    elif change == "landmarks":
        cohort = replace(cohort, unmatched=cohort.landmarks[-5:])
    else:
        cohort = replace(cohort, subjects=rendered_cohort.subjects[6:])
    assert update_study(cohort, **options)[0].identical(register_coarsely(cohort, **options))


def test_interrupted_run_keeps_its_template_after_a_correction(
    rendered_cohort, update_study, coarse_study, tmp_path
):
    def raise_interrupt(completed_count, total_count):
        if completed_count == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        update_study(rendered_cohort, progress=raise_interrupt)
    *others, last = rendered_cohort.subjects
    study, registered_count = update_study(rendered_cohort, [*others, move_first_landmark(last)])
    assert registered_count == 8
    assert study[TEMPLATE_VARIABLES].identical(coarse_study[TEMPLATE_VARIABLES])
    assert list(tmp_path.iterdir()) == [tmp_path / "study.nc"]


def test_subject_reference_is_kept_until_a_template_is_requested(rendered_cohort, update_study):
    cohort = replace(rendered_cohort, subjects=rendered_cohort.subjects[:6])
    for options in ({"new_template": True}, {"reference": ""}):
        update_study(cohort, cohort.subjects[:5], reference="C002")
        study, registered_count = update_study(cohort)
        assert (study.attrs["reference"], registered_count) == ("C002", 1)
        assert update_study(cohort, **options)[0].attrs["reference"] == ""
    with pytest.raises(qcnb.InputError, match="not both"):
        update_study(cohort, reference="C002", new_template=True)


def test_format_1_study_keeps_its_reference_when_it_is_updated(update_study, tmp_path):
    released_path = Path(__file__).parents[1] / "released" / "format-1" / "study.nc"
    shutil.copy(released_path, tmp_path / "study.nc")
    cohort = qcnb.demo_cohort(controls=6, cases=6, effect=2, seed=3)
    study, _ = update_study(cohort, cells_per_radius=8)
    with qcnb.open_study(released_path) as released:
        assert study.attrs["reference"] == released.attrs["reference"] != ""
        assert study.attrs["format_version"] == 2
        assert abs(study.mu - released.mu).mean() < 0.01
    assert scored(study).sum() == 11
    study, _ = update_study(cohort, cells_per_radius=8, new_template=True)
    assert scored(study).sum() == 12
