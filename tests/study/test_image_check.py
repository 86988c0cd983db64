import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import qcnb
from qcnb.cohort import Cohort, ProblemCode, Subject
from qcnb.study import ImageMismatchError, describe_image_check, register_to_reference
from qcnb.study.image_check import check_against_cohort

CASE_IDS = [f"P00{number}" for number in range(1, 7)]


@pytest.fixture(scope="module")
def corrupt_cohort(rendered_cohort, array_image):
    def corrupt_subject(subject, kind, other):
        pixels = subject.film.pixels
        if kind == "shifted":
            return replace(
                subject, points=subject.points + np.array([0, 10 / subject.mm_per_pixel])
            )
        images = {
            "negative": pixels.max() + pixels.min() - pixels,
            "blank": np.full_like(pixels, 7),
            "noise": np.random.default_rng(0).random(pixels.shape, np.float32),
            "half size": ndimage.zoom(pixels, 0.5, order=0),
            "other": other.film.pixels,
        }
        return replace(subject, film=array_image(images[kind]))

    def corrupt_cohort(kind, ids=None):
        subjects = rendered_cohort.subjects
        corrupted = [
            corrupt_subject(one, kind, subjects[index - 1]) if not ids or one.id in ids else one
            for index, one in enumerate(subjects)
        ]
        return replace(rendered_cohort, subjects=tuple(corrupted))

    return corrupt_cohort


@pytest.mark.parametrize("kind", ["blank", "noise", "half size", "shifted"])
@pytest.mark.parametrize("ids", [["P002"], CASE_IDS], ids=["one", "group"])
def test_mismatch_stops_before_any_registration(corrupt_cohort, register_coarsely, kind, ids):
    counts = []
    with pytest.raises(ImageMismatchError, match="--skip-unusable") as caught:
        register_coarsely(corrupt_cohort(kind, ids), progress=lambda *call: counts.append(call))
    assert list(caught.value.causes) == ids
    assert counts == []


def test_cause_states_the_offset(corrupt_cohort, register_coarsely):
    with pytest.raises(ImageMismatchError, match=r"P002: .* about (9|10|11) mm, mainly up"):
        register_coarsely(corrupt_cohort("shifted", ["P002"]))


@pytest.mark.parametrize(
    ("kind", "cause"), [("blank", "blank"), ("other", "another|off by a row"), ("shifted", "up")]
)
def test_corruption_of_the_whole_cohort_is_detected(corrupt_cohort, register_coarsely, kind, cause):
    with pytest.raises(ImageMismatchError, match=cause) as caught:
        register_coarsely(corrupt_cohort(kind))
    assert len(caught.value.causes) > 6


@pytest.mark.parametrize("ids", [["C003"], CASE_IDS, None], ids=["one", "group", "all"])
def test_negative_is_inverted_and_recorded(corrupt_cohort, register_coarsely, coarse_study, ids):
    study = register_coarsely(corrupt_cohort("negative", ids))
    inverted_ids = study.subject.values[study.inverted.values].tolist()
    assert inverted_ids == (ids or study.subject.values.tolist())
    assert np.abs(study.mu - coarse_study.mu).mean() < 1e-3
    assert inverted_ids[0] in describe_image_check(study)[0]


def test_skipped_subject_is_recorded_and_is_not_in_the_template(corrupt_cohort, register_coarsely):
    cohort = corrupt_cohort("shifted", ["C002"])
    study = register_coarsely(replace(cohort, skip_unusable=True))
    assert json.loads(study.attrs["skipped"]) == {"C002": ProblemCode.IMAGE_MISMATCH}
    assert "C002" not in study.subject.values
    assert study.reference_film.attrs["image_count"] == 11
    with pytest.raises(qcnb.InputError, match="was skipped"):
        register_coarsely(cohort, skip_unusable=True, reference="C002")


def test_accepted_subject_is_recorded_and_checked_again(
    corrupt_cohort, register_coarsely, tmp_path
):
    cohort, output = corrupt_cohort("shifted", ["C002"]), tmp_path / "study.nc"
    with register_coarsely(cohort, accept=["C002"], output=output) as study:
        assert study.subject.values[study.accepted.values].tolist() == ["C002"]
        assert study.reference_film.attrs["image_count"] == 11
    with pytest.raises(ImageMismatchError):
        register_coarsely(cohort, output=output, overwrite=True)
    with pytest.raises(ImageMismatchError, match="blank"):
        register_coarsely(corrupt_cohort("blank", ["P001"]), accept=["P001"])
    with pytest.raises(qcnb.InputError, match="no such subject"):
        register_coarsely(cohort, accept=["typo"])


def test_rerun_keeps_the_inversion(corrupt_cohort, register_coarsely, tmp_path):
    cohort, output = corrupt_cohort("negative", ["C002", "P006"]), tmp_path / "study.nc"
    register_coarsely(replace(cohort, subjects=cohort.subjects[:-1]), output=output).close()
    with register_coarsely(cohort, output=output, overwrite=True) as study:
        assert study.subject.values[study.inverted.values].tolist() == ["C002", "P006"]


def test_predict_checks_a_single_subject(corrupt_cohort, rendered_cohort, coarse_study):
    def select_one(cohort):
        return replace(cohort, subjects=(cohort["P002"],))

    model = qcnb.train(coarse_study, "procrustes")
    for kind in ("blank", "noise", "shifted"):
        with pytest.raises(ImageMismatchError, match="P002"):
            qcnb.predict(model, select_one(corrupt_cohort(kind)))
    negative = register_to_reference(model, select_one(corrupt_cohort("negative")))
    assert negative.inverted.item()
    assert np.abs(negative.mu - coarse_study.mu).max() < 1e-2
    assert not register_to_reference(model, select_one(rendered_cohort)).inverted.item()


def test_weakly_correlated_images_without_a_scheme(array_image):
    rng = np.random.default_rng(0)

    def draw_texture(sigma):
        texture = ndimage.gaussian_filter(rng.normal(size=(200, 200)), sigma)
        return texture / texture.std()

    shared_texture, subjects = draw_texture(2), []
    angles = np.linspace(0, 2 * np.pi, 7)[:-1]
    points = 100 + 45 * np.column_stack([np.cos(angles), np.sin(angles)])
    for index in range(10):
        offset = rng.integers(-15, 15, 2)
        pixels = np.roll(shared_texture, offset[::-1], (0, 1)) + 2 * draw_texture(2)
        traced_points = points + offset + rng.normal(0, 0.5, points.shape)
        subjects.append(Subject(str(index), traced_points, array_image(pixels.astype(np.float32))))
    subjects[3] = replace(subjects[3], points=subjects[3].points + 8)
    verdicts = check_against_cohort(Cohort(tuple(subjects), tuple("abcdef")), map, {})
    assert [key for key, verdict in verdicts.items() if verdict.code] == ["3"]
    assert not any(verdict.is_negative for verdict in verdicts.values())


@pytest.mark.parametrize("tracer", ["senior", "junior"])
def test_no_real_image_is_rejected(real_data, tracer):
    from qcnb.io import open_image

    subjects = [
        Subject(
            path.stem,
            np.loadtxt(path, delimiter=",", max_rows=19),
            open_image(real_data / "isbi2015" / "images" / f"{path.stem}.jpg"),
        )
        for path in sorted((real_data / "isbi2015" / tracer).glob("*.txt"))
    ]
    cohort = Cohort(tuple(subjects), tuple(map(str, range(19))), "isbi2015")
    verdicts = check_against_cohort(cohort, map, {})
    assert len(verdicts) == 200
    assert {(verdict.code, verdict.is_negative) for verdict in verdicts.values()} == {(None, False)}


def test_atypical_anatomy_with_few_landmarks_is_not_rejected(real_data):
    cohort = qcnb.read_cohort(real_data / "isbi2015" / "lips.csv")
    verdicts = check_against_cohort(cohort, map, {})
    assert "194" in verdicts
    assert not any(verdict.code for verdict in verdicts.values())
