"""Progress reporting for long computations."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Progress = Callable[[int, int], object]
"""Called with the completed and the total step count. Raising from it cancels the computation."""


@contextmanager
def show_progress_bar(label: str, unit: str, **options: Any) -> Iterator[Progress]:
    """Yield a `Progress` that updates a bar. `options` are passed to tqdm."""
    from tqdm.auto import tqdm

    with tqdm(desc=label, unit=unit, **options) as bar:

        def update_bar(completed_count: int, total_count: int) -> None:
            bar.total = total_count
            bar.update(completed_count - bar.n)

        yield update_bar


def make_step_counter(progress: Progress | None, total: int) -> Callable[[], object]:
    """Return a function that reports one more of `total` steps to `progress` on each call."""
    counter = itertools.count(1)
    return lambda: progress and progress(min(next(counter), total), total)
