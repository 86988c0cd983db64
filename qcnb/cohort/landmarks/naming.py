"""Assigning the same landmark names to every subject's points."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from qcnb.cohort.landmarks.labels import detect_scheme, get_canonical_names
from qcnb.cohort.landmarks.landmark_set import LandmarkSet, describe_duplicate_labels
from qcnb.cohort.landmarks.names_option import get_declared_scheme, read_name_mapping
from qcnb.cohort.landmarks.point_list import is_isbi
from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import CohortValidation, SubjectRecord
from qcnb.cohort.schemes import SCHEMES, match_scheme_names, normalize_label
from qcnb.errors import format_list

_NUMBERED_LABEL = re.compile(r"(\D*)(\d{1,4})")

_LandmarkSets = dict[SubjectRecord, LandmarkSet]
_Labels = dict[SubjectRecord, list[str]]


def name_landmarks(validation: CohortValidation) -> None:
    """Set the scheme and the landmarks of `validation`, and the named points of each record."""
    options = validation.options
    landmark_sets = _collect_landmark_sets(validation)
    names = options.names
    if names is None and is_isbi(list(landmark_sets.values())):
        names = "isbi2015"
    declared_scheme, name_mapping = get_declared_scheme(names), read_name_mapping(names)
    excluded_labels = options.excluded_labels
    if landmark_sets:
        labels = _resolve_labels(validation, landmark_sets, name_mapping, bool(declared_scheme))
        has_declared_order = bool(declared_scheme) and validation.named_by_order
    elif options.allow_untraced and name_mapping:
        labels, has_declared_order = {}, True
    else:
        return

    label_lists = list(labels.values()) or [list(name_mapping.values())]
    validation.scheme = declared_scheme or detect_scheme(label_lists, excluded_labels)
    canonical_names = get_canonical_names(label_lists, validation.scheme, excluded_labels)
    labels = {record: [canonical_names[label] for label in labels[record]] for record in labels}
    excluded = {canonical_names[label] for label in excluded_labels}
    excluded_keys = set(map(normalize_label, excluded_labels))
    excluded |= {name for key, name in name_mapping.items() if key in excluded_keys}

    for record in labels:
        _set_points(record, landmark_sets[record], labels[record], excluded)
    required = [canonical_names.get(n, n) for n in name_mapping.values() if has_declared_order]
    _select_landmarks(validation, labels, required, excluded)
    for record in labels:
        included_labels = [label for label in labels[record] if label not in excluded]
        _check_completeness(validation, record, included_labels)


def _collect_landmark_sets(validation: CohortValidation) -> _LandmarkSets:
    """Report the errors of each record's landmark set, and return the sets that have points."""
    landmark_sets = {}
    for record in validation.records:
        if (landmark_set := record.landmark_set) is None:
            continue
        if not landmark_set.has_points and not landmark_set.errors and not landmark_set.ignored:
            validation.add_untraced(record, f"{record.landmark_file} has no points.")
            continue
        for error in landmark_set.list_errors():
            record.add_problem(ProblemCode.INVALID_LANDMARK_FILE, f"{record.landmark_file} {error}")
        if landmark_set.points:
            landmark_sets[record] = landmark_set
    return landmark_sets


def _resolve_labels(
    validation: CohortValidation,
    landmark_sets: _LandmarkSets,
    name_mapping: dict[str, str],
    maps_numbers_only: bool,
) -> _Labels:
    """Return each record's labels, with numbers and positions replaced through `name_mapping`."""
    all_labels = dict.fromkeys(label for each in landmark_sets.values() for label in each.labels)
    numbers = _parse_label_numbers(list(all_labels))
    offset = 1 if 0 in numbers.values() and "0" not in name_mapping else 0
    renamed = {
        label: (label in numbers and name_mapping.get(str(numbers[label] + offset)))
        or (not maps_numbers_only and name_mapping.get(normalize_label(label)))
        or label
        for label in all_labels
    }
    labels = {
        record: [renamed[label] for label in landmark_set.labels]
        for record, landmark_set in landmark_sets.items()
        if landmark_set.labels
    }
    has_unlabelled_set = len(labels) < len(landmark_sets)
    validation.named_by_order = bool(name_mapping) and (bool(numbers) or has_unlabelled_set)

    order = _get_default_order(landmark_sets, labels, name_mapping)
    for record, landmark_set in landmark_sets.items():
        if not landmark_set.labels and len(landmark_set.points) == len(order):
            labels[record] = order
        elif not landmark_set.labels and not landmark_set.errors:
            record.add_problem(
                ProblemCode.WRONG_LANDMARK_COUNT,
                f"{record.landmark_file} has {len(landmark_set.points)} points where {len(order)} "
                "are expected, and no names to tell which is missing or extra. Correct the file; "
                "write NA,NA (in TPS, -1 -1) for a point that cannot be marked.",
            )
    return labels


def _parse_label_numbers(labels: list[str]) -> dict[str, int]:
    """Return the numbers of labels such as l1, l2, ..., but not of u1 or ph1 among names."""
    matches = {
        label: match
        for label in labels
        if (match := _NUMBERED_LABEL.fullmatch(normalize_label(label)))
    }
    for prefix, count in Counter(match[1] for match in matches.values()).most_common(1):
        if count > 2 and 3 * count > len(labels):
            return {label: int(match[2]) for label, match in matches.items() if match[1] == prefix}
    return {}


def _get_default_order(
    landmark_sets: _LandmarkSets, labels: _Labels, name_mapping: dict[str, str]
) -> list[str]:
    """Return the names, by position, for landmark sets that have no labels."""
    if name_mapping and all(key.isdecimal() for key in name_mapping):
        return [name_mapping[key] for key in sorted(name_mapping, key=int)]
    point_count = Counter(len(each.points) for each in landmark_sets.values()).most_common(1)[0][0]
    numbers = [str(index + 1) for index in range(point_count)]
    complete_label_lists = (each for each in labels.values() if len(each) == point_count)
    return next(complete_label_lists, list(name_mapping.values()) or numbers)


def _set_points(
    record: SubjectRecord, landmark_set: LandmarkSet, names: list[str], excluded: set[str]
) -> None:
    """Copy to `record` the points that have coordinates and a unique name."""
    name_counts = Counter(filter(None, names))
    for index, (name, point) in enumerate(zip(names, landmark_set.points, strict=True)):
        if name_counts[name] == 1 and name not in excluded and math.isfinite(point.real):
            record.points[name] = point.real, point.imag
            if landmark_set.sources:
                record.sources[name] = landmark_set.sources[index]
                record.uncertainties[name] = landmark_set.uncertainties[index]


def _select_landmarks(
    validation: CohortValidation, labels: _Labels, required: Sequence[str], excluded: set[str]
) -> None:
    """Set `validation.landmarks` to the `required` names and those that several subjects have."""
    subject_counts = Counter(name for record in labels for name in record.points)
    all_names = dict.fromkeys([*required, *(n for each in labels.values() for n in each if n)])
    scheme_names = SCHEMES[validation.scheme].names if validation.scheme else ()
    names = [name for name in all_names if name not in excluded]
    if all(_NUMBERED_LABEL.fullmatch(name) for name in names):
        names.sort(key=lambda name: (name.rstrip("0123456789"), len(name), name))
    names.sort(key=lambda n: scheme_names.index(n) if n in scheme_names else len(scheme_names))
    rare_names = [
        name
        for name in names
        if subject_counts[name] < min(2, len(labels) / 2)
        and name not in required
        and not (subject_counts[name] and name in scheme_names)
    ]
    validation.landmarks = tuple(name for name in names if name not in rare_names)

    for name in rare_names:
        subject_id = next((record.id for record in labels if name in record.points), None)
        owner = "no subject" if subject_id is None else f"only subject {subject_id}"
        validation.add_problem(f'{owner} has the point "{name}", so it is not used.', fatal=False)
    if unknown_names := sorted(excluded - set(all_names)):
        text = f"there is no point {format_list(unknown_names)} to leave out."
        validation.add_problem(text, fatal=False)
    landmark_count = len(validation.landmarks)
    for scheme in () if validation.scheme else SCHEMES:
        if len(match_scheme_names(validation.landmarks, scheme)) > 0.75 * landmark_count:
            text = (
                f"most names, but not all, are those of a scheme. To use it, give --names {scheme}."
            )
            validation.add_problem(text, fatal=False)
    matched_count = landmark_count - len(validation.unmatched)
    if labels and matched_count < 3 and not validation.options.allow_untraced:
        validation.add_problem(f"registration needs 3 points or more, but has {matched_count}.")
        validation.landmarks = ()


def _check_completeness(
    validation: CohortValidation, record: SubjectRecord, labels: list[str]
) -> None:
    """Report the repeated `labels` of `record`, or else its missing landmarks."""
    missing = [name for name in validation.landmarks if name not in record.points]
    absent = [name for name in missing if name not in labels]
    errors = describe_duplicate_labels(labels, format_list(absent))
    for error in errors:
        record.add_problem(ProblemCode.REPEATED_LANDMARK, f"{record.landmark_file} {error}")
    has_file_error = record.landmark_set is not None and record.landmark_set.list_errors()
    if missing and not (errors or has_file_error or validation.options.allow_untraced):
        text = (
            f"{record.landmark_file} has no {format_list(missing)}. Mark what is missing, "
            "or let `qcnb detect` place it"
        )
        if 2 * len(missing) < len(validation.landmarks):
            text += f', or leave the point out for all subjects: --leave-out "{",".join(missing)}"'
        record.add_problem(ProblemCode.MISSING_LANDMARK, f"{text}.")
