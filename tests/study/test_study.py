from dataclasses import replace
from itertools import product

import h5py
import numpy as np
import pytest
import xarray as xr
from PIL import Image

import qcnb
from qcnb.io import open_image
from qcnb.study import (
    choose_reference,
    covariates,
    extract_reference,
    register_to_reference,
    scored,
    subject_map,
)


@pytest.fixture(scope="module")
def cohort():
    return qcnb.demo_cohort(controls=4, cases=3)


@pytest.fixture(scope="module")
def study(cohort):
    return qcnb.register_cohort(cohort, reference="C002", jobs=1)


def replace_subjects(cohort, subjects):
    return replace(cohort, subjects=tuple(subjects))


def count_registrations(cohort, **options):
    totals = [0]
    qcnb.register_cohort(cohort, progress=lambda _, total: totals.append(total), **options)
    return totals[-1]


def test_study_matches_pairwise_registration(cohort, study, tmp_path):
    reference, subject = cohort["C002"], cohort["P001"]
    # Padding keeps the reference's anatomy out of the border that a study drops.
    padded = np.pad(reference.film.load()[0], 150, mode="edge").astype(np.float32)
    Image.fromarray(padded).save(tmp_path / "padded.tif")
    padded_subject = replace(
        reference, film=open_image(tmp_path / "padded.tif"), points=reference.points + 150
    )
    pair = qcnb.register_cohort(
        replace_subjects(cohort, [padded_subject, subject]), reference="C002"
    )
    pairwise = qcnb.register(
        padded, subject.film.load()[0], padded_subject.points[:15], subject.points[:15]
    )
    assert study.mu.dims == ("subject", "y", "x")
    assert np.abs(pair.mu.sel(subject="P001") - pairwise.mu.values).mean() < 0.01
    assert np.abs(study.mu.sel(subject="C002")).max() < 1e-6
    mapped_points = subject_map(study, "P001").to_subject(reference.points[:15])
    assert mapped_points == pytest.approx(subject.points[:15], abs=1e-3)
    assert list(study.group.values) == ["control"] * 4 + ["case"] * 3
    assert list(covariates(study)) == ["age", "sex", "bmi", "oahi"]


def test_the_reference_and_its_copies_are_never_scored(study):
    assert list(study.subject.values[~scored(study)]) == ["C002"]
    copies = study.assign_coords(duplicate_of=("subject", ["", "C001", "", "", "", "", "P001"]))
    assert list(study.subject.values[~scored(copies)]) == ["C001", "C002", "P003"]


def test_choose_reference_returns_the_control_nearest_the_mean(cohort):
    mean = np.mean([subject.points for subject in cohort.subjects], axis=0)
    typical = [
        replace(cohort["C001"], id=group, group=group, points=mean + offset * np.eye(18, 2))
        for group, offset in (("case", 0), ("control", 1))
    ]
    assert choose_reference(replace_subjects(cohort, [*cohort.subjects, *typical])) == "control"
    random_ids = {choose_reference(cohort, seed=seed) for seed in range(30)}
    assert random_ids == {"C001", "C002", "C003", "C004"}
    with pytest.raises(qcnb.InputError, match='"missing" is not in the cohort'):
        qcnb.register_cohort(cohort, reference="missing")


@pytest.mark.parametrize("jobs", [-1, 2], ids=["threads", "processes"])
def test_workers_give_identical_results(cohort, study, jobs):
    assert qcnb.register_cohort(cohort, reference="C002", jobs=jobs).identical(study)


def test_a_dask_cluster_gives_identical_results(cohort, study):
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster:
        remote_study = qcnb.register_cohort(
            cohort, reference="C002", scheduler=cluster.scheduler_address
        )
        assert cluster.scheduler.n_tasks > 0
    assert remote_study.identical(study)


def test_new_subjects_are_registered_like_training_subjects(cohort, study):
    reference = extract_reference(study)
    assert "subject" not in reference.dims
    shuffled = replace(
        cohort,
        subjects=(replace(cohort["P002"], points=cohort["P002"].points[::-1]),),
        landmarks=cohort.landmarks[::-1],
    )
    assert np.array_equal(
        register_to_reference(reference, shuffled).mu[0], study.mu.sel(subject="P002")
    )
    with pytest.raises(qcnb.InputError, match="another version"):
        register_to_reference(reference.assign_attrs(algorithm="0"), cohort)


def test_cohort_without_images_is_registered(cohort):
    without_images = replace_subjects(cohort, [replace(one, film=None) for one in cohort.subjects])
    study = qcnb.register_cohort(without_images)
    assert "film" not in study
    assert study.residual.max() < 1e-3


def test_only_pixels_near_the_landmarks_are_stored(study):
    corners = study.film.isel(y=[0, -1], x=[0, -1])
    assert (corners == 0).all()
    assert study.reference_film.isel(y=[0, -1], x=[0, -1]).isnull().all()


def test_a_saved_study_round_trips_and_plain_xarray_reads_it(study, tmp_path):
    path = tmp_path / "study.nc"
    qcnb.save_study(study, path)
    opened = qcnb.open_study(path)
    assert opened.identical(study)
    assert np.array_equal(opened.mu[[4, 1], 50:60, [3, 1]], study.mu[[4, 1], 50:60, [3, 1]])
    with xr.open_dataset(path) as plain:
        assert plain.mu_real.dtype == np.float32
        assert np.array_equal(plain.mu_real + 1j * plain.mu_imag, study.mu)
    with pytest.raises(qcnb.InputError, match="already exists"):
        qcnb.save_study(study, path)
    qcnb.save_study(opened.isel(subject=[0, 1]), path, overwrite=True)
    assert qcnb.open_study(path).identical(study.isel(subject=[0, 1]))


def test_damaged_file_and_newer_format_raise_input_error(study, tmp_path):
    path = tmp_path / "study.nc"
    qcnb.save_study(study, path)
    content = path.read_bytes()
    for damaged_content in (b"", b"subject,group", content[: len(content) // 2]):
        path.write_bytes(damaged_content)
        with pytest.raises(qcnb.InputError, match=r"study\.nc is damaged"):
            qcnb.open_study(path)

    path.write_bytes(content)
    with h5py.File(path, "r+") as file:
        offset = file["mu_real"].id.get_chunk_info(0).byte_offset
    path.write_bytes(content[:offset] + b"noise" + content[offset + 5 :])
    with qcnb.open_study(path) as opened, pytest.raises(qcnb.InputError, match="damaged"):
        opened.mu.load()

    newer = tmp_path / "newer.nc"
    newer.write_bytes(content)
    with h5py.File(newer, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(qcnb.InputError, match="format version 99"):
        qcnb.open_study(newer)


def test_an_interrupted_run_resumes(cohort, study, tmp_path):
    path = tmp_path / "study.nc"

    def raise_interrupt(completed_count, total_count):
        if completed_count == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        qcnb.register_cohort(cohort, reference="C002", output=path, progress=raise_interrupt)
    (checkpoint_directory,) = tmp_path.iterdir()
    assert checkpoint_directory.stat().st_mode & 0o077 == 0
    next(checkpoint_directory.glob("*.npz")).write_bytes(b"truncated")
    assert count_registrations(cohort, reference="C002", output=path) == 3
    assert list(tmp_path.iterdir()) == [path]
    assert qcnb.open_study(path).identical(study)


def test_only_a_new_or_corrected_subject_is_registered_again(cohort, study, tmp_path):
    path = tmp_path / "study.nc"
    first = cohort.subjects[0]
    outdated_subjects = [
        replace(first, points=first.points + np.eye(18, 2)),
        *cohort.subjects[1:-1],
    ]
    earlier = replace_subjects(cohort, outdated_subjects)
    assert count_registrations(earlier, reference="C002", output=path) == 6
    assert count_registrations(earlier, output=path) == 0
    with pytest.raises(qcnb.InputError, match="already exists"):
        qcnb.register_cohort(cohort, output=path)
    assert count_registrations(cohort, output=path, overwrite=True) == 2
    assert qcnb.open_study(path).identical(study)


def test_labels_in_image_corners_are_not_stored(cohort, tmp_path):
    studies = []
    for label_value in (0, 255):
        subjects = []
        for subject in cohort.subjects[:3]:
            # Cropped so tightly that the margin around the landmarks reaches the corners.
            (left, top), (right, bottom) = np.percentile(subject.points, [0, 100], axis=0).astype(
                int
            )
            pixels = subject.film.load()[0][top - 50 : bottom + 50, left - 50 : right + 50]
            pixels = (pixels * (255 / pixels.max())).astype(np.uint8)
            for rows, columns in product((np.s_[:20], np.s_[-20:]), (np.s_[:120], np.s_[-120:])):
                pixels[rows, columns] = label_value
            Image.fromarray(pixels).save(path := tmp_path / f"{subject.id}-{label_value}.png")
            points = subject.points - [left - 50, top - 50]
            subjects.append(replace(subject, film=open_image(path), points=points))
        studies.append(qcnb.register_cohort(replace_subjects(cohort, subjects)))
    stored = ["film", "reference_film"]
    assert studies[0][stored].identical(studies[1][stored])
