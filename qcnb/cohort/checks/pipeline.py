"""The checks of a cohort, in the order in which they run."""

from qcnb.cohort.checks.duplicates import find_duplicates
from qcnb.cohort.checks.images import check_images
from qcnb.cohort.checks.orientation import check_coverage, check_frames
from qcnb.cohort.checks.scale import check_scales
from qcnb.cohort.checks.shape import check_shapes
from qcnb.cohort.checks.thumbnails import fit_poses
from qcnb.cohort.landmarks.coordinates import convert_coordinates
from qcnb.cohort.problems import CohortValidation


def run_checks(validation: CohortValidation) -> None:
    """Convert the named landmarks to pixels, and add each problem found to `validation`.

    A record with no or only some landmarks has its image and the range of its points checked.
    """
    complete = convert_coordinates(validation)
    is_head = check_shapes(validation, complete)
    check_coverage(validation, complete, is_head=is_head)
    poses = fit_poses([record for record in complete if record.usable], validation.landmarks)
    descriptors = check_images(validation.records, poses)
    check_frames(validation, complete, is_head=is_head)
    find_duplicates(validation, poses, descriptors)
    check_scales(validation, is_head=is_head)
