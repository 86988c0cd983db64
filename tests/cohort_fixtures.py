"""Fixtures that write the files of a small synthetic cohort."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image

from qcnb.cohort import SCHEMES, demo_cohort


def write_dicom(path, pixels, **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    interpretation = elements.pop("PhotometricInterpretation", "MONOCHROME2")
    dataset.set_pixel_data(pixels, interpretation, elements.pop("BitsStored", 8 * pixels.itemsize))
    for name, value in elements.items():
        setattr(dataset, name, value)
    dataset.save_as(path, enforce_file_format=True)
    return path


@dataclass
class CohortBuilder:
    """Change `rows`, `points` or `images`, then call `write_files`."""

    directory: Path
    rows: list
    points: dict
    images: dict
    names = SCHEMES["paper"].names

    def write_table(self, rows=None, name="cohort.csv"):
        rows = self.rows if rows is None else rows
        text = io.StringIO()
        writer = csv.DictWriter(text, dict.fromkeys(key for row in rows for key in row))
        writer.writeheader()
        writer.writerows(rows)
        (self.directory / name).write_text(text.getvalue(), encoding="utf-8", newline="")
        return self.directory / name

    def write_files(self):
        for subject, image in self.images.items():
            Image.fromarray(image).save(self.directory / f"{subject}.png", compress_level=0)
        rows = [
            {"subject": subject, "name": name, "x": x, "y": y}
            for subject, points in self.points.items()
            for name, (x, y) in points.items()
        ]
        self.write_table(rows, "points.csv")
        return self.write_table()

    def get_points(self, subject):
        return np.array(list(self.points[subject].values()))

    def transform_points(self, subject, function):
        self.points[subject] = {name: function(*xy) for name, xy in self.points[subject].items()}

    def mirror_subject(self, subject):
        self.images[subject] = self.images[subject][:, ::-1]
        self.transform_points(subject, lambda x, y: (self.images[subject].shape[1] - 1 - x, y))

    def flip_y(self, subject):
        self.transform_points(subject, lambda x, y: (x, len(self.images[subject]) - 1 - y))

    def rename_landmarks(self, function):
        for subject, points in self.points.items():
            self.points[subject] = {function(name): xy for name, xy in points.items()}

    def number_points(self):
        self.rename_landmarks(lambda name: f"p{self.names.index(name) + 1}")

    def set_column(self, column, *cells):
        for index, row in enumerate(self.rows):
            row[column] = cells[index % len(cells)]

    def drop_column(self, column):
        for row in self.rows:
            del row[column]

    def write_tps(self, *, suffix=".png", scale="", ids=None):
        lines = []
        for subject, label in zip(self.points, ids or self.points, strict=True):
            last_row = len(self.images[subject]) - 1
            lines.append(f"LM={len(self.points[subject])}")
            lines += [f"{x:.5f} {last_row - y:.5f}" for x, y in self.get_points(subject)]
            lines += [f"IMAGE={subject}{suffix}", f"ID={label}", f"SCALE={scale}"]
        (self.directory / "all.tps").write_text("\r\n".join(lines))
        return self.directory / "all.tps"


@pytest.fixture(scope="session")
def synthetic_subjects():
    cohort = demo_cohort(controls=4, cases=4)
    images = [subject.film.load()[0] for subject in cohort.subjects]
    return cohort, [np.rint(255 * image / image.max()).astype(np.uint8) for image in images]


@pytest.fixture
def cohort_builder(tmp_path, synthetic_subjects):
    cohort, images = synthetic_subjects
    ids = [f"{index:03}" for index in range(1, len(images) + 1)]
    rows, points = [], {}
    for name, subject in zip(ids, cohort.subjects, strict=True):
        rows.append(
            {
                "subject": name,
                "image": f"{name}.png",
                "landmarks": "points.csv",
                "group": subject.group,
                "mm_per_pixel": subject.mm_per_pixel,
            }
        )
        points[name] = dict(zip(cohort.landmarks, subject.points.round(2).tolist(), strict=True))
    return CohortBuilder(tmp_path, rows, points, dict(zip(ids, images, strict=True)))


@pytest.fixture(name="write_dicom")
def write_dicom_fixture():
    return write_dicom
