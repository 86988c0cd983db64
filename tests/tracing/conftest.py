from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import qcnb
from qcnb.cohort import write_demo
from qcnb.tracing import write_detected_cohort


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Ten subjects: four traced, one partly, and a blank, a noise and a mirrored image."""
    table_path = write_demo(tmp_path_factory.mktemp("demo"), controls=5, cases=5)
    directory = table_path.parent
    table, points = pd.read_csv(table_path), pd.read_csv(directory / "landmarks.csv")
    is_traced = points["subject"].isin(["C001", "C002", "P001", "P002"])
    points = points[is_traced | ((points["subject"] == "C003") & (points.index % 18 < 12))]
    points.to_csv(directory / "landmarks.csv", index=False)
    table.loc[~table["subject"].isin(points["subject"]), "landmarks"] = ""
    table.assign(**{"Site no.": ["007", "012"] * 5}).to_csv(table_path, index=False)
    Image.new("L", (500, 500), 9).save(directory / "films/C004.png")
    noise = np.random.default_rng(0).integers(0, 256, (500, 500), np.uint8)
    Image.fromarray(noise).save(directory / "films/C005.png")
    with Image.open(directory / "films/P003.png") as image:
        image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(directory / "films/P003.png")
    truth = qcnb.demo_cohort(controls=5, cases=5)
    return SimpleNamespace(table=table_path, directory=directory, points=points, truth=truth)


@pytest.fixture(scope="session")
def detected(demo):
    """The output directory of detection on `demo`, and its result."""
    directory = demo.directory / "detected"
    result = write_detected_cohort(demo.table, directory, jobs=1)
    return SimpleNamespace(directory=directory, result=result, detector=result.detector)
