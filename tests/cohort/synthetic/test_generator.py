import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

import qcnb
from qcnb.cohort import SCHEMES
from qcnb.cohort.synthetic import demo_cohort, rendering, write_demo
from qcnb.cohort.synthetic.anatomy import LANDMARKS
from qcnb.cohort.synthetic.variation import apply_deformation, sample_deformation
from qcnb.errors import InputError
from qcnb.geometry import GridMesh, as_complex, jacobian


def measure_signs(cohort, group):
    """Return the five signs of the cases, each signed so that cases should have more of it."""
    members = [subject for subject in cohort.subjects if subject.group == group]
    mm = np.array([as_complex(subject.points) * subject.mm_per_pixel for subject in members])
    points = dict(zip(cohort.landmarks, mm.T, strict=True))
    plane = points["Me"] - points["Go"]
    return np.array(
        [
            ((points["H"] - points["Go"]) / plane).imag * abs(plane),
            -abs(points["ph1"] - points["ph2"]),
            np.degrees(np.angle(plane / (points["N"] - points["S"]))),
            -np.degrees(np.angle((points["S"] - points["N"]) / (points["B"] - points["N"]))),
            abs(points["ANS"] - points["Me"]),
        ]
    )


def test_the_default_cohort_follows_the_papers_design():
    cohort = demo_cohort()
    assert [subject.group for subject in cohort.subjects] == ["control"] * 60 + ["case"] * 60
    assert cohort.landmarks == SCHEMES["paper"].names
    assert cohort.unmatched == SCHEMES["paper"].unmatched
    assert cohort.synthetic
    for subject in cohort.subjects:
        assert (subject.covariates["oahi"] >= 1) == (subject.group == "case")
        assert (subject.points > 20).all()
        assert (subject.points < (rendering.WIDTH - 20, rendering.HEIGHT - 10)).all()


def test_cases_show_each_sign_and_yet_overlap_the_controls():
    cohort = demo_cohort(controls=500, cases=500)
    controls, cases = measure_signs(cohort, "control"), measure_signs(cohort, "case")
    effect_size = (cases.mean(1) - controls.mean(1)) / controls.std(1)
    assert (effect_size > 0.25).all()
    assert (effect_size < 1.5).all()


def test_without_an_effect_the_groups_are_alike():
    cohort = demo_cohort(controls=500, cases=500, effect=0)
    test = stats.ttest_ind(measure_signs(cohort, "control"), measure_signs(cohort, "case"), axis=1)
    assert test.pvalue.min() > 0.05 / 5


def test_landmarks_have_a_mean_error_of_one_millimetre():
    mean_shape = np.array(list(LANDMARKS.values()))
    errors = [
        abs(as_complex(subject.points) - subject.film.map_to_pixels(mean_shape))
        * subject.mm_per_pixel
        for subject in demo_cohort().subjects
    ]
    assert np.mean(errors) == pytest.approx(1, abs=0.05)


def test_rendered_anatomy_lies_at_the_landmark_positions(monkeypatch):
    blob = np.zeros_like(rendering.render_atlas()[0])
    cell = (19 + 96j - rendering.ATLAS_ORIGIN) / rendering.ATLAS_PIXEL_MM
    rows, columns = np.indices(blob.shape)
    blob += 1.5 * np.exp(-(abs(columns + 1j * rows - cell) ** 2) / 18)
    monkeypatch.setattr(rendering, "render_atlas", lambda: (blob, 0 * blob))
    monkeypatch.setattr(rendering, "_draw_head_holder", lambda *_: 0)
    for subject in demo_cohort(controls=2, cases=2).subjects:
        y, x = ndimage.center_of_mass((subject.film.load()[0] - 40).clip(0))
        assert abs(complex(x, y) - subject.film.map_to_pixels(np.array([19 + 96j]))[0]) < 0.4


@given(st.integers(0, 10**6), st.floats(0, 3))
def test_deformation_is_fold_free_and_invertible(seed, effect):
    deformation = sample_deformation(np.random.default_rng(seed), effect)
    mesh = GridMesh((50, 45), cell=3, origin=-40 - 20j)
    moved = apply_deformation(mesh.vertices.ravel(), deformation)
    assert jacobian(mesh, moved.reshape(mesh.shape)).min() > 0
    assert abs(apply_deformation(moved, deformation, time=-1) - mesh.vertices.ravel()).max() < 0.1


def test_subject_depends_on_the_seed_and_not_on_the_cohorts_size():
    subject = demo_cohort(controls=1, cases=2)["P002"]
    same = pickle.loads(pickle.dumps(demo_cohort()["P002"]))
    assert np.array_equal(subject.points, same.points)
    assert np.array_equal(subject.film.load()[0], same.film.load()[0])
    assert subject.film.digest == same.film.digest
    others = demo_cohort(seed=1)["P002"].film, demo_cohort(effect=2)["P002"].film
    for other in (*others, replace(subject.film, seed=1)):
        assert other.digest != subject.film.digest


def test_rendering_version_matches_the_pixels():
    pixels = demo_cohort(controls=1, cases=0)["C001"].film.load()[0].astype(float)
    statistics = pixels.mean(), pixels.std(), np.abs(np.diff(pixels)).mean()
    assert rendering.RENDERING_VERSION == 1
    assert statistics == pytest.approx((75.436, 66.570, 3.5780), rel=2e-4)


def test_written_files_read_back_as_the_same_cohort(tmp_path):
    expected = demo_cohort(controls=3, cases=2, seed=4)
    actual = qcnb.read_cohort(write_demo(tmp_path / "new" / "demo", controls=3, cases=2, seed=4))
    for name in ("landmarks", "scheme", "unmatched", "synthetic"):
        assert getattr(actual, name) == getattr(expected, name)
    for one, other in zip(actual.subjects, expected.subjects, strict=True):
        for name in ("id", "group", "mm_per_pixel", "covariates", "mirrored"):
            assert getattr(one, name) == getattr(other, name)
        assert np.allclose(one.points, other.points, atol=1e-9, rtol=0)
        assert np.array_equal(one.film.load()[0], other.film.load()[0])


@pytest.mark.parametrize("name", ["cohort.csv", "landmarks.csv", "films/P001.png"])
def test_nothing_is_written_if_an_output_file_exists(tmp_path, name):
    (tmp_path / "films").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        write_demo(tmp_path, controls=1, cases=1)
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["mine"]


@pytest.mark.parametrize(
    "options",
    [
        {"controls": -1},
        {"controls": 0, "cases": 0},
        {"effect": np.nan},
        {"effect": 9},
        {"seed": -1},
        {"controls": 1_000_000},
    ],
)
def test_impossible_settings_are_refused(options):
    with pytest.raises(InputError):
        demo_cohort(**options)


def test_write_demo_keeps_the_landmarks_of_traced_subjects_in_both_groups(tmp_path):
    table = write_demo(tmp_path, controls=3, cases=3, traced=2)
    cohort = qcnb.read_cohort(table, allow_untraced=True)
    traced_groups = [subject.group for subject in cohort if np.isfinite(subject.points).all()]
    assert (len(cohort), traced_groups) == (6, ["control", "case"])
    with pytest.raises(InputError, match="traced is 7"):
        write_demo(tmp_path / "other", controls=3, cases=3, traced=7)
