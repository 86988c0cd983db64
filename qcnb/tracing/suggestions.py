"""The choice of the images to trace before there is a detector."""

from collections.abc import Iterator

from qcnb.arrays import FloatArray
from qcnb.cohort import CohortValidation
from qcnb.detection import select_varied_images
from qcnb.progress import Progress, make_step_counter
from qcnb.tracing.images import get_mean_side, load_reduced

SUGGESTION_COUNT = 10
_MAX_CANDIDATES = 500


def suggest_first_tracings(
    validation: CohortValidation, count: int = SUGGESTION_COUNT, *, progress: Progress | None = None
) -> list[str]:
    """Choose untraced images that together represent the cohort. The groups are not used.

    Parameters
    ----------
    validation : CohortValidation
        The result of `validate_cohort` with ``allow_untraced=True``.
    count : int
        The number of subjects to choose.
    progress : callable, optional
        Called with the number of decoded images and their total. It may raise to cancel.

    Returns
    -------
    list of str
        Subject ids in the order in which to trace them, the most typical image first.
    """
    candidates = {
        record.film.digest: (record.id, record.film)
        for record in validation.records
        if record.film and record.usable and not record.points
    }
    sample = [candidates[digest] for digest in sorted(candidates)[:_MAX_CANDIDATES]]
    count_step = make_step_counter(progress, len(sample))

    def iter_thumbnails() -> Iterator[FloatArray]:
        for _, image in sample:
            yield load_reduced(image, get_mean_side(image)).pixels
            count_step()

    return [sample[index][0] for index in select_varied_images(iter_thumbnails(), count)]
