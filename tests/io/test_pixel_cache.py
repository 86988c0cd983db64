import numpy as np
from PIL import Image

import qcnb
from qcnb.cohort import write_demo
from qcnb.io import images, open_image, pixel_cache


def test_modifying_loaded_pixels_does_not_change_the_next_result(tmp_path):
    Image.new("L", (8, 8), 7).save(tmp_path / "image.png")
    image = open_image(tmp_path / "image.png")
    for _ in range(3):
        pixels, pixel_size = image.load(2)
        assert (pixels == 7).all() and pixel_size.tolist() == [2, 2]
        pixels[:] = pixel_size[:] = 0


def test_least_recently_used_image_is_evicted(monkeypatch):
    monkeypatch.setattr(pixel_cache, "MAX_CACHE_BYTES", 200)
    decoded_keys = []
    for key in "abacab":
        pixel_cache.load_cached(key, lambda k=key: decoded_keys.append(k) or (np.ones(10),) * 2)
    assert decoded_keys == list("abcb")


def test_each_image_is_decoded_at_most_twice_from_reading_to_study(tmp_path, monkeypatch):
    table, sources = write_demo(tmp_path, controls=3, cases=2, seed=71), []
    decode_image = images._decode_image
    monkeypatch.setattr(
        images,
        "_decode_image",
        lambda data, *rest: sources.append(data) or decode_image(data, *rest),
    )
    qcnb.register_cohort(qcnb.read_cohort(table), jobs=1)
    assert {sources.count(source) for source in sources} <= {1, 2}
    assert len(set(sources)) == 5
