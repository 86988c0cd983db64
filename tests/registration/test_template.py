from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter, map_coordinates

from qcnb import InputError
from qcnb.geometry import GridMesh, Similarity, as_complex, fit_similarity
from qcnb.registration import (
    Reference,
    Settings,
    build_template,
    compute_mean_image,
    select_template_sample,
)

SETTINGS = Settings(cells_per_radius=48)
PIXELS = GridMesh((190, 190)).vertices
CENTRE = 95 + 95j
LANDMARKS = CENTRE + 48 * np.exp(2j * np.pi * np.arange(7) / 7)
TEXTURE = gaussian_filter(np.random.default_rng(0).normal(size=PIXELS.shape), 3)
ANATOMY = 110 + 50 * np.tanh(TEXTURE / TEXTURE.std())


def interpolate_image(image, points):
    return map_coordinates(image, [points.imag, points.real], order=1, mode="nearest")


def make_subject(seed, pose_spread=1.0, amplitude=2.0):
    """Return the landmarks and the noisy image of `ANATOMY` under a random smooth map."""
    rng = np.random.default_rng(seed)
    scale, shift = as_complex(rng.normal(size=(2, 2))) * pose_spread * [0.03, 4]
    pose, phases = Similarity(1 + scale, shift - scale * CENTRE), rng.uniform(0, 7, 2)

    def map_to_anatomy(z):
        wave = np.sin(z.imag / 17 + phases[0]) + 1j * np.sin(z.real / 17 + phases[1])
        return pose(z) + amplitude * wave

    points = LANDMARKS
    for _ in range(30):
        points = points + LANDMARKS - map_to_anatomy(points)
    image = interpolate_image(ANATOMY, map_to_anatomy(PIXELS))
    return points, image + rng.normal(0, 5, image.shape)


def load_array(image, max_pixel_size):
    return image, (1.0, 1.0)


def build_from_subjects(subjects, **options):
    landmarks = {str(seed): points for seed, (points, _) in subjects.items()}
    loaders = {str(seed): partial(load_array, image) for seed, (_, image) in subjects.items()}
    return build_template(landmarks, loaders, SETTINGS, **options)


def compute_anatomy_correlation(reference, samples):
    """Correlate `samples` with the true anatomy inside the hull, where they must be known."""
    anatomy = Reference(LANDMARKS, SETTINGS)
    displacement = Reference(reference.points, SETTINGS).register(anatomy.points)
    inside = reference.hull_distance == 0
    points = as_complex(displacement.to_subject(reference.mesh.vertices[inside]))
    return np.corrcoef(interpolate_image(ANATOMY, points), samples[inside])[0, 1]


@pytest.fixture(scope="module")
def subjects():
    return {seed: make_subject(seed) for seed in range(12)}


@pytest.fixture(scope="module")
def template(subjects):
    return build_from_subjects(subjects)


def test_mean_shape_has_median_pose():
    poses = [Similarity(size * np.exp(1j * angle), 0) for size, angle in [(1, 3), (2, 3.2), (9, 4)]]
    shape = np.append(LANDMARKS - CENTRE, 500)
    template = build_template(
        {str(index): pose(shape) + 10 * index**2 for index, pose in enumerate(poses)},
        matched=np.arange(8) < 7,
    )
    assert as_complex(template.points) == pytest.approx(poses[1](shape) + 10)
    assert len(template.reference.points) == 7
    assert template.reference.samples is None


def test_rounds_sharpen_towards_true_anatomy(template):
    sharpness = [np.nanmean(np.diff(samples) ** 2) for samples in template.rounds]
    assert sharpness[2] > sharpness[1] > 1.05 * sharpness[0]
    assert compute_anatomy_correlation(template.reference, template.reference.samples) > 0.95
    assert template.excluded_ids == ()


def test_template_is_independent_of_order_and_workers(subjects, template):
    with ThreadPoolExecutor(2) as pool:
        other = build_from_subjects(dict(reversed(subjects.items())), map_function=pool.map)
    assert np.array_equal(other.points, template.points)
    assert np.array_equal(other.reference.samples, template.reference.samples, equal_nan=True)


def test_only_bounded_sample_is_loaded():
    rng, loaded_ids = np.random.default_rng(0), []
    landmarks = {str(index): LANDMARKS + rng.normal(size=7) for index in range(100)}

    def load_unreadable(subject_id, max_pixel_size):
        loaded_ids.append(subject_id)
        raise InputError("Unreadable.")

    template = build_template(landmarks, {key: partial(load_unreadable, key) for key in landmarks})
    assert loaded_ids == select_template_sample(landmarks)
    assert len(loaded_ids) == len(template.excluded_ids) == 40
    assert template.reference.samples is None


def test_bad_images_do_not_change_template(subjects, template):
    corruptions = [
        np.zeros_like,
        np.transpose,
        lambda image: np.roll(image, 12, axis=0),
        np.negative,
        lambda image: 300 * image**1.5,
        lambda image: image[:110],
    ]
    corrupted = {
        seed: (subjects[seed][0], corrupt(subjects[seed][1]))
        for seed, corrupt in enumerate(corruptions)
    }
    result = build_from_subjects(subjects | corrupted)
    assert result.excluded_ids == ("0", "1", "2")
    assert compute_anatomy_correlation(result.reference, result.reference.samples) > 0.95


def test_half_of_images_may_be_negatives(subjects):
    result = build_from_subjects(
        {seed: (points, image * (-1) ** seed) for seed, (points, image) in subjects.items()}
    )
    assert abs(compute_anatomy_correlation(result.reference, result.reference.samples)) > 0.95


def render_name(position, name="JANE DOE 0412"):
    image = Image.new("L", PIXELS.shape)
    font = ImageFont.load_default(11)
    ImageDraw.Draw(image).text((position.real, position.imag), name, fill=255, font=font)
    return np.asarray(image) / 255


def measure_legibility(samples, reference, points, name):
    """Return the best correlation of the fine detail of `samples` with the shifted `name`."""

    def extract_detail(image):
        valid = np.isfinite(image)
        background = gaussian_filter(np.nan_to_num(image), 1.5) / gaussian_filter(valid + 1e-9, 1.5)
        return np.nan_to_num(image - background)

    pattern = extract_detail(reference.sample_image(name, points))
    window, detail = gaussian_filter(np.abs(pattern), 1) > 0.02, extract_detail(samples)
    patches = [
        np.roll(detail, np.subtract(shift, 5), (0, 1))[window] for shift in np.ndindex(11, 11)
    ]
    # The floor keeps the normalisation from amplifying a patch that is almost wholly masked.
    norms = np.maximum(np.linalg.norm(patches, axis=1), 0.01 * window.sum() ** 0.5)
    return (patches @ pattern[window] / norms).max() / np.linalg.norm(pattern[window])


@pytest.mark.parametrize(
    ("named_count", "pose_spread", "amplitude", "contrast", "anchored"),
    [
        (1, 1, 2, 40, False),
        (8, 1, 2, 140, False),
        (8, 0, 2, 30, False),
        (8, 0, 0, 140, False),
        (8, 1, 2, 140, True),
    ],
    ids=["one_image", "every_image", "identical_framing", "identical_shape", "moves_with_anatomy"],
)
@pytest.mark.parametrize("position", [55 + 100j, 55 + 146j], ids=["on_anatomy", "near_anatomy"])
def test_burnt_in_name_is_illegible(
    position, named_count, pose_spread, amplitude, contrast, anchored
):
    subjects = {seed: make_subject(seed, pose_spread, amplitude) for seed in range(8)}
    for seed in reversed(range(named_count)):
        points, image = subjects[seed]
        name = render_name(fit_similarity(LANDMARKS, points)(position) if anchored else position)
        subjects[seed] = points, image + contrast * name
    template = build_from_subjects(subjects)
    reference, (points, image) = template.reference, subjects[0]
    original = reference.sample_image(image / 100, points)
    assert measure_legibility(original, reference, points, name) > 0.6
    for samples in template.rounds:
        assert measure_legibility(samples, reference, points, name) < 0.3
    assert np.isfinite(reference.samples[reference.hull_distance == 0]).mean() > 0.4


def test_mean_of_registered_images_hides_name_in_reference():
    name = render_name(55 + 146j)
    subjects = [make_subject(seed, pose_spread=0) for seed in range(8)]
    grid = Reference(subjects[0][0], SETTINGS)
    samples = [grid.sample_image(image + 140 * name, points) for points, image in subjects]
    reference = Reference(grid.points, SETTINGS, samples[0])
    maps = [reference.register(subjects[index][0], samples[index]) for index in range(8)]
    mean = compute_mean_image(
        reference, samples, [m.displacement for m in maps], [m.pose for m in maps]
    )
    assert mean.polarities.tolist() == [1] * 8
    assert measure_legibility(mean.samples, reference, grid.points, name) < 0.3
    upper = (reference.hull_distance == 0) & (reference.mesh.vertices.imag < 120)
    assert np.corrcoef(mean.samples[upper], samples[0][upper])[0, 1] > 0.95


def test_single_image_is_its_own_template(subjects):
    template = build_from_subjects({0: subjects[0]})
    assert template.included_ids == ("0",)
    assert compute_anatomy_correlation(template.reference, template.reference.samples) > 0.85


def test_different_landmark_counts_are_rejected():
    with pytest.raises(InputError, match=r"\[6, 7\]"):
        build_template({"a": LANDMARKS, "b": LANDMARKS[:6]})
