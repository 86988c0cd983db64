import numpy as np
import pytest
from PIL import Image

from qcnb import read_cohort
from qcnb.cohort import write_demo


def get_duplicates(path, **options):
    cohort = read_cohort(path, **options)
    return {subject.id: subject.duplicate_of for subject in cohort if subject.duplicate_of}


def copy_subject(builder, source, target, *, crop=0):
    """Give `target` the cropped image of `source`, and its landmarks with a new 1.5 mm error."""
    points = (
        builder.get_points(source) - crop + np.random.default_rng(int(target)).normal(0, 3, (18, 2))
    )
    builder.images[target] = builder.images[source][crop:, crop:]
    builder.points[target] = dict(zip(builder.points[source], points.tolist(), strict=True))


@pytest.mark.parametrize(
    "change", ["none", "crop", "mirror", "jpeg", "resize", "gamma", "negative"]
)
def test_retraced_copy_is_found(cohort_builder, change):
    copy_subject(cohort_builder, "002", "006", crop=0 if change == "none" else 13)
    pixels = cohort_builder.images["006"]
    if change == "mirror":
        cohort_builder.mirror_subject("006")
    elif change == "jpeg":
        Image.fromarray(pixels).save(cohort_builder.directory / "copy.jpg", quality=50)
        cohort_builder.rows[5]["image"] = "copy.jpg"
    elif change == "resize":
        cohort_builder.images["006"] = np.asarray(Image.fromarray(pixels).reduce(2))
        cohort_builder.transform_points("006", lambda x, y: (x / 2, y / 2))
        cohort_builder.rows[5]["mm_per_pixel"] *= 2
    elif change == "gamma":
        cohort_builder.images["006"] = (255 * (pixels / 255) ** 0.5).astype(np.uint8)
    elif change == "negative":
        cohort_builder.images["006"] = 255 - pixels
    assert get_duplicates(cohort_builder.write_files()) == {"006": "002"}


def test_copy_with_a_group_is_the_one_scored(cohort_builder):
    copy_subject(cohort_builder, "002", "006", crop=13)
    cohort_builder.rows[1]["group"] = ""
    assert get_duplicates(cohort_builder.write_files()) == {"002": "006"}


@pytest.mark.parametrize("subject_count", [2, 3, 8])
def test_many_copies_without_a_scheme_have_one_original(cohort_builder, subject_count):
    cohort_builder.number_points()
    del cohort_builder.rows[subject_count:]
    copies = [row["subject"] for row in cohort_builder.rows[1:6]]
    for index, subject in enumerate(copies, 1):
        copy_subject(cohort_builder, "001", subject, crop=5 * index)
    assert get_duplicates(cohort_builder.write_files()) == dict.fromkeys(copies, "001")


def test_identical_landmarks_on_two_images_are_refused(cohort_builder):
    cohort_builder.points["006"] = cohort_builder.points["002"]
    assert list(read_cohort(cohort_builder.write_files(), skip_unusable=True).skipped) == [
        "002",
        "006",
    ]
    cohort_builder.drop_column("image")
    assert get_duplicates(cohort_builder.write_table()) == {"006": "002"}


def test_synthetic_subjects_are_not_copies(tmp_path):
    assert get_duplicates(write_demo(tmp_path, controls=10, cases=10, effect=0)) == {}


def test_objects_that_vary_little_are_not_copies(cohort_builder):
    """Each image shows lines between six landmarks that vary by 1.5% of the shape's radius."""
    rng, builder = np.random.default_rng(0), cohort_builder
    shape = np.array([-60, -30 - 35j, 40 - 30j, 65 + 5j, 20 + 40j, -35 + 25j])
    grid = np.arange(200) + 1j * np.arange(200)[:, None]
    builder.rows, builder.points, builder.images = [], {}, {}
    for subject in map("{:03}".format, range(24)):
        points = shape + rng.normal(0, 0.55, 6) + 1j * rng.normal(0, 0.55, 6)
        points = points * np.exp(0.1j * rng.normal()) + 100 + 100j
        pixels = rng.normal(20, 1, grid.shape)
        for start, end in zip(points, np.roll(points, 2), strict=True):
            position = (grid - start) / (end - start)
            distance = abs(position - position.real.clip(0, 1)) * abs(end - start)
            pixels += 100 * np.exp(-(distance**2) / 4)
        builder.rows.append({"subject": subject, "image": f"{subject}.png"})
        builder.images[subject] = pixels.clip(0, 255).astype(np.uint8)
        builder.points[subject] = {f"p{n}": (z.real, z.imag) for n, z in enumerate(points, 1)}
    builder.set_column("landmarks", "points.csv")
    builder.images["023"] = builder.images["004"][3:]
    builder.points["023"] = builder.points["004"]
    builder.transform_points("023", lambda x, y: (x + rng.normal(), y - 3 + rng.normal()))
    assert get_duplicates(builder.write_files()) == {"023": "004"}


def test_real_images_cropped_and_traced_by_the_other_doctor(real_data, tmp_path):
    source, rows = real_data / "isbi2015", ["subject,image,landmarks"]
    # 044 and 045, and 189 and 190, are the most similar of the distinct images.
    names = ["001", "002", "003", "004", "005", "006", "044", "045", "189", "190"]
    rows += [f"{name},{source}/images/{name}.jpg,{source}/senior/{name}.txt" for name in names]
    for name in names[:5]:
        with Image.open(source / f"images/{name}.jpg") as image:
            image.crop((50, 50, *image.size)).save(tmp_path / f"{name}.jpg")
        points = np.loadtxt(source / f"junior/{name}.txt", delimiter=",", max_rows=19)
        np.savetxt(tmp_path / f"{name}.txt", points - 50, "%d", ",")
        rows.append(f"copy{name},{name}.jpg,{name}.txt")
    (tmp_path / "cohort.csv").write_text("\n".join(rows))
    assert get_duplicates(tmp_path / "cohort.csv") == {f"copy{name}": name for name in names[:5]}
