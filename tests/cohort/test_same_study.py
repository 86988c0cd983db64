"""The same subjects give the same study, whatever the format of their files."""

import numpy as np

from qcnb import read_cohort, register_cohort, save_study
from qcnb.cohort import write_contact_sheet
from qcnb.cohort.reader import validate_cohort

NAME = "Planted^Name"


def register_table(path, **options):
    return register_cohort(read_cohort(path, **options), reference="001", jobs=1)


def test_png_dicom_and_mirrored_files_give_the_same_mu(cohort_builder, write_dicom):
    del cohort_builder.rows[3:]
    expected = register_table(cohort_builder.write_files())
    for subject in ("001", "003"):
        cohort_builder.mirror_subject(subject)
    mirrored = register_table(cohort_builder.write_files())
    for row in cohort_builder.rows:
        stored = 4095 - 16 * cohort_builder.images[row["subject"]].astype(np.uint16)
        row |= {"image": f"{row['subject']}.dcm", "landmarks": "all.tps"}
        write_dicom(
            cohort_builder.directory / row["image"], stored, PhotometricInterpretation="MONOCHROME1"
        )
    cohort_builder.write_tps(suffix=".dcm")
    dicom = register_table(cohort_builder.write_table(), names="paper")
    assert mirrored.mirrored.values.tolist() == [True, False, True]
    assert np.abs(expected.mu.values[1:]).mean() > 0.02
    for other in (mirrored, dicom):
        assert np.sqrt(np.mean(np.abs(other.mu.values - expected.mu.values) ** 2)) < 0.005


def test_a_name_in_a_tag_a_column_or_a_corner_reaches_no_output(cohort_builder, write_dicom):
    del cohort_builder.rows[3:]
    cohort_builder.set_column("Child", NAME)
    cohort_builder.flip_y("003")
    outputs = []
    for label in (0, 1):
        for row in cohort_builder.rows:
            image = cohort_builder.images[row["subject"]].copy()
            image[:30, :60] = image[-30:, -30:] = 0
            image[5:25, 5:55:2] = image[-25:-5, -25:-5:2] = 255 * label
            row["image"] = f"{NAME}{row['subject']}.dcm"
            write_dicom(cohort_builder.directory / row["image"], image, PatientName=NAME)
        study = register_table(cohort_builder.write_files(), skip_unusable=True)
        save_study(study, cohort_builder.directory / f"{label}.nc")
        (sheet,) = write_contact_sheet(
            validate_cohort(cohort_builder.write_table()).records,
            cohort_builder.directory / f"{label}.png",
        )
        assert b"Planted" not in (cohort_builder.directory / f"{label}.nc").read_bytes()
        outputs.append((study.film.values, study.reference_film.values, sheet.read_bytes()))
    np.testing.assert_equal(*outputs)
