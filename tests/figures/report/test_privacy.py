import base64
import io
import json
import re
from dataclasses import dataclass, replace

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage, signal

import qcnb
from qcnb import figures, models

NAME_LEFT, NAME_TOP, NAME_SIZE = 320, 240, 24


def draw_name(shape, pixel_size=(1, 1)):
    image = Image.new("L", (600, 640))
    position = NAME_LEFT, NAME_TOP
    ImageDraw.Draw(image).text(position, "DOE JANE", 255, font_size=NAME_SIZE, stroke_width=1)
    box = (0, 0, *np.minimum(np.multiply(pixel_size, shape[::-1]), image.size))
    return np.asarray(image.resize(shape[::-1], box=box)) / 255


@dataclass(frozen=True)
class NamedImage:
    original: object

    @property
    def digest(self):
        return f"named {self.original.digest}"

    def load(self, step=1.0):
        pixels, size = self.original.load(step)
        return np.maximum(pixels, pixels.max() * draw_name(pixels.shape, size)), size


@pytest.fixture(scope="module")
def study():
    cohort = qcnb.demo_cohort(controls=7, cases=7)
    subjects = tuple(replace(subject, film=NamedImage(subject.film)) for subject in cohort)
    cohort = replace(cohort, subjects=subjects)
    return qcnb.register_cohort(cohort, reference="C001", jobs=1, cells_per_radius=48)


def compute_name_correlation(study, pixels):
    """Return the best correlation of `pixels`' detail with the name, at any shift."""
    x, y = np.meshgrid(study["x"], study["y"])
    name = ndimage.map_coordinates(draw_name((640, 600)), [y, x], order=1)
    name = name[ndimage.find_objects((name > 0.5).astype(int))[0]]
    name, pixels = (each - ndimage.gaussian_filter(each, 1.5) for each in (name, pixels))
    energy = signal.correlate(pixels**2, np.ones_like(name), "valid")
    norms = np.sqrt(np.maximum(energy, name.size)) * np.linalg.norm(name)
    return np.max(signal.correlate(pixels, name, "valid") / norms)


def test_no_report_image_shows_a_name_burnt_into_every_image(study, tmp_path):
    comparison = qcnb.compare(study, ["field", "paper"], repeats=1, alpha=1, k=5)
    figures.write_report(study, comparison, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    layouts = [json.loads(text)["layout"] for text in re.findall(r"Node.source = (.*)</sc", page)]
    sources = [image["source"] for layout in layouts for image in layout.get("images", ())]
    assert len(sources) == 14 + 3
    assert compute_name_correlation(study, 1.0 * study["film"].sel(subject="C001").values) > 0.7
    for source in sources:
        image = Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))
        pixels = np.asarray(image.convert("L").resize((study.sizes["x"], study.sizes["y"])), float)
        assert compute_name_correlation(study, pixels) < 0.35


def test_mean_of_few_images_is_replaced_by_wireframes(study):
    study = study.assign_attrs(reference="")
    study["reference_film"] = study["reference_film"].assign_attrs(image_count=4)
    tests = models.compare_shapes, models.compare_displacements
    figure = figures.morph_figure(study, *(test(study, [], permutations=19) for test in tests))
    assert not figure.layout.images
    assert len(figure.data[0].x) == 3 * 14
