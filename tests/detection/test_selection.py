import numpy as np

from qcnb.detection import select_varied_images


def test_selection_covers_each_kind_before_repeating_one(render):
    scales = [40, 40, 40, 40, 22, 22, 40j, 40j]
    images = [render(seed, scale=scale)[0] for seed, scale in enumerate(scales)]
    images[1] = images[1][:, ::-1]  # A reflection is not another kind.
    images.append(np.zeros((50, 50)))
    order = select_varied_images(iter(images), 20)
    assert {scales[index] for index in order[:3]} == {40, 22, 40j}
    assert sorted(order) == list(range(9))
    assert order[-1] == 8
    assert select_varied_images(images, 3) == order[:3]
    assert select_varied_images([], 3) == []
