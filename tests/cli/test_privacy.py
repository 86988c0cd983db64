"""A name burnt into every image reaches neither a default model nor a report."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage, signal
from typer.testing import CliRunner

import qcnb
from qcnb.cli import app
from qcnb.cohort import write_demo
from qcnb.geometry import Similarity
from qcnb.study import get_mesh

LEGIBLE, ILLEGIBLE = 0.6, 0.4


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def named_cohort(tmp_path_factory):
    """Write a cohort with a name under the chin. Return its table, and the name as an image."""
    table = write_demo(tmp_path_factory.mktemp("named"), controls=6, cases=6)
    cohort = qcnb.read_cohort(table)
    x, y = np.mean([subject.points[cohort.landmarks.index("Me")] for subject in cohort], axis=0)
    name = Image.new("L", cohort["C001"].film.shape[::-1])
    font = ImageFont.load_default(7 / cohort["C001"].mm_per_pixel)
    ImageDraw.Draw(name).text((x, y), "JANE DOE 0412", fill=255, font=font, anchor="ra")
    for subject in cohort:
        with Image.open(subject.film.path) as image:
            image.paste(255, mask=name)
            image.save(subject.film.path)
    return table, np.asarray(name, float)


def extract_detail(image):
    is_valid = np.isfinite(image)
    background = ndimage.gaussian_filter(np.nan_to_num(image), 2)
    return np.nan_to_num(image - background / ndimage.gaussian_filter(is_valid + 1e-9, 2))


def measure_legibility(image, study, name):
    """Return the best correlation, at any position, of `image` with any subject's `name`."""
    mesh, correlations = get_mesh(study), []
    detail = extract_detail(np.asarray(image, float))
    for pose in map(Similarity, study.pose_scale.values, study.pose_shift.values, strict=True):
        positions = pose(mesh.vertices)
        letters = ndimage.map_coordinates(name, [positions.imag, positions.real], order=1)
        (box,) = ndimage.find_objects((letters > 0).astype(int))
        pattern = extract_detail(letters)[box][::-1, ::-1]
        energy = signal.fftconvolve(detail**2, np.ones_like(pattern), "valid").clip(0)
        norms = np.sqrt(energy + 1e-3 * energy.max()) * np.linalg.norm(pattern)
        correlations.append((signal.fftconvolve(detail, pattern, "valid") / norms).max())
    return max(correlations)


@pytest.mark.parametrize("reference", [(), ("--reference", "C001")], ids=["template", "subject"])
def test_name_is_in_no_report_and_no_default_model(named_cohort, reference, tmp_path):
    table, name = named_cohort
    study_path, model_path, report_path = (tmp_path / f for f in ("s.nc", "m.nc", "report.html"))
    run_command("register", table, "-o", study_path, *reference)
    run_command("train", study_path, "-o", model_path, "--model", "procrustes")
    run_command("evaluate", study_path, "--model", "field", "--repeats", 1, "--report", report_path)
    model = qcnb.open_model(model_path)
    with qcnb.open_study(study_path) as study:
        assert measure_legibility(study.film[1], study, name) > LEGIBLE
        images = [variable for variable in model.values() if {"y", "x"} <= set(variable.dims)]
        assert [image.name for image in images] == ["reference_film"]
        if not reference:
            assert measure_legibility(images[0], study, name) < ILLEGIBLE
            content = model_path.read_bytes()
            assert not [key for key in study.subject.values if key.encode() in content]
        page = report_path.read_text(encoding="utf-8").replace("\\u002f", "/")
        encoded_images = set(re.findall(r"data:image/(?:jpeg|png);base64,([\w+/=]{2000,})", page))
        assert encoded_images
        for encoded in encoded_images:
            image = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("L")
            size = study.sizes["x"], study.sizes["y"]
            assert image.width / image.height == pytest.approx(size[0] / size[1], rel=0.01)
            assert measure_legibility(image.resize(size), study, name) < ILLEGIBLE
