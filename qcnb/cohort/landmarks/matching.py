"""Matching the landmark sets of a file to the rows of the cohort table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath

from qcnb.cohort.landmarks.landmark_set import IMAGE_SUFFIX, LandmarkSet, get_image_stem
from qcnb.cohort.paths import normalize_file_name
from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import CohortValidation, SubjectRecord
from qcnb.errors import format_list

_COUNTER = re.compile(r"0|[1-9]\d{0,8}")


@dataclass(frozen=True)
class _Match:
    """The rows that one landmark set names, by its image and by its id."""

    landmark_set: LandmarkSet
    by_image: list[SubjectRecord]
    specificity: int
    """Higher if more of the image path matched."""
    by_id: list[SubjectRecord]

    @property
    def is_contradictory(self) -> bool:
        return bool(self.by_image and self.by_id and not set(self.by_image) & set(self.by_id))


class LandmarkMatcher:
    """Assigns landmark sets to the records of a cohort, by image name and by subject id.

    `image_names` holds each record's image cell, which may be empty.
    """

    def __init__(self, validation: CohortValidation, image_names: Sequence[str]) -> None:
        self._validation = validation
        self._image_names = dict(zip(validation.records, image_names, strict=True))
        self._by_id: dict[str, list[SubjectRecord]] = defaultdict(list)
        self._by_normalized_id: dict[str, list[SubjectRecord]] = defaultdict(list)
        self._by_image: dict[tuple[str, ...], list[SubjectRecord]] = defaultdict(list)
        self._has_known_image: dict[SubjectRecord, bool] = {}
        for record, image_name in self._image_names.items():
            self._by_id[record.id].append(record)
            self._by_normalized_id[normalize_subject_id(record.id)].append(record)
            for key in _iter_image_keys(image_name):
                self._by_image[key].append(record)

    def assign_sets(self, landmark_sets: list[LandmarkSet], records: list[SubjectRecord]) -> None:
        """Give each of `records` its own of one file's `landmark_sets`, or else a problem."""
        has_subject_ids = any(self._find_by_id(each.id) for each in landmark_sets)
        matches = [self._match_set(each, has_subject_ids) for each in landmark_sets]
        if len(matches) == 1:
            match, landmark_set = matches[0], landmark_sets[0]
            has_table_id = (
                landmark_set.id and not landmark_set.image and landmark_set.format != "tps"
            )
            is_shared = len(records) > 1 and (match.by_image or match.by_id)
            if not has_table_id and not is_shared:
                for record in records:
                    self._assign_only_set(match, record, len(records))
                return
        self._assign_shared_sets(matches, records)

    def report_unknown_images(self) -> None:
        """Report the assigned sets that name an image which is not in the table.

        If most sets do, the images were renamed after tracing. Otherwise each is an error.
        """
        records = [record for record, is_known in self._has_known_image.items() if not is_known]
        were_renamed = 2 * len(records) >= len(self._has_known_image)
        for record in records:
            assert record.landmark_set is not None
            if were_renamed or record.id in self._validation.options.accept:
                text = (
                    "its landmark file names an image that is not in the table. That is harmless "
                    "if the image was renamed after tracing; otherwise correct the row."
                )
                record.add_problem(ProblemCode.IMAGE_NAME_MISMATCH, text, fatal=False)
            else:
                _add_mismatch(record, record.landmark_set.image, "not in the table", fatal=True)
                record.landmark_set = None

    def _match_set(self, landmark_set: LandmarkSet, has_subject_ids: bool) -> _Match:
        """Find the rows that the set names. `has_subject_ids`: the file's ids are the table's."""
        by_image, specificity = self._find_by_image(landmark_set.image)
        by_id: list[SubjectRecord] = []
        # A TPS id that is an integer may be tpsDig's counter, so it is only a fallback.
        is_counter = landmark_set.format == "tps" and _COUNTER.fullmatch(landmark_set.id)
        is_image_name = landmark_set.id == get_image_stem(landmark_set.image)
        if landmark_set.id and not is_counter and not (is_image_name and by_image):
            by_id = self._find_by_id(landmark_set.id)
            if not by_id and (not has_subject_ids or IMAGE_SUFFIX.search(landmark_set.id)):
                by_id = self._find_by_image(landmark_set.id)[0]
        if by_id and not specificity:  # an image name that only resembles an id is weaker evidence
            by_image = [record for record in by_image if record in by_id]
        return _Match(landmark_set, by_image, specificity, by_id)

    def _find_by_id(self, subject_id: str) -> list[SubjectRecord]:
        exact = self._by_id.get(subject_id)
        return exact or self._by_normalized_id.get(normalize_subject_id(subject_id), [])

    def _find_by_image(self, image_name: str) -> tuple[list[SubjectRecord], int]:
        """Return the rows whose image path ends most like `image_name`, and the match length.

        If no image matches, the rows are those whose id is the stem of `image_name`.
        """
        for key in _iter_image_keys(image_name):
            if key in self._by_image:
                return self._by_image[key], len(key)
        return (self._find_by_id(get_image_stem(image_name)) if image_name else []), 0

    def _assign_only_set(self, match: _Match, record: SubjectRecord, row_count: int) -> None:
        """Assign the only set of a file that `row_count` rows name."""
        if row_count > 2:
            record.add_problem(
                ProblemCode.LANDMARKS_UNREADABLE,
                f"{record.landmark_file} is named by {row_count} rows, but has one set of "
                f'{len(match.landmark_set.points)} points. Give it a column "subject", or give '
                "each subject its own file.",
            )
        else:
            self._assign_if_consistent(match, record)

    def _assign_shared_sets(self, matches: list[_Match], records: list[SubjectRecord]) -> None:
        """Assign the sets of a file in which each set must name its subject."""
        matches_by_record: dict[SubjectRecord, list[_Match]] = defaultdict(list)
        counter_error = self._describe_unusable_counters(matches)
        for match in matches:
            named = dict.fromkeys([*match.by_image, *match.by_id])
            if match.by_image and match.by_id and not match.is_contradictory:
                named = dict.fromkeys(each for each in match.by_id if each in match.by_image)
            elif not named and not counter_error:
                named = dict.fromkeys(self._find_by_id(match.landmark_set.id))
            for record in named:
                matches_by_record[record].append(match)
        names = (match.landmark_set.id or match.landmark_set.image for match in matches)
        ids = format_list(names, max_count=3) or "none"
        for record in records:
            best_matches = self._select_best_matches(matches_by_record.get(record, []), record)
            if len(best_matches) == 1:
                self._assign_if_consistent(best_matches[0], record)
                continue
            error = f"has no points for this subject, only for {ids}."
            if best_matches:
                error = f"has this subject {len(best_matches)} times. Remove all but one."
            elif matches_by_record or not matches:
                self._validation.add_untraced(record, f"{record.landmark_file} {error}")
                continue
            elif counter_error:
                error = counter_error
            record.add_problem(ProblemCode.LANDMARKS_UNREADABLE, f"{record.landmark_file} {error}")

    def _select_best_matches(self, matches: list[_Match], record: SubjectRecord) -> list[_Match]:
        """Return the `matches` that name `record` most specifically."""

        def get_rank(match: _Match) -> tuple[bool, int, bool]:
            has_image = record in match.by_image
            return (
                has_image,
                match.specificity if has_image else 0,
                match.landmark_set.id == record.id,
            )

        best_rank = max(map(get_rank, matches), default=None)
        return [match for match in matches if get_rank(match) == best_rank]

    def _describe_unusable_counters(self, matches: list[_Match]) -> str:
        """Return why the integer ids of a TPS file cannot be taken for subject ids, or ""."""
        counted = [
            match
            for match in matches
            if match.landmark_set.format == "tps" and _COUNTER.fullmatch(match.landmark_set.id)
        ]
        first_id = min((int(match.landmark_set.id) for match in counted), default=None)
        if first_id is None or first_id > len(matches):
            return ""
        is_offset = first_id == 0 and not self._find_by_id("0")
        if not is_offset and not any(map(self._contradicts_counter, counted)):
            return ""
        return (
            "has no IMAGE= line with this subject's image or id, and its ID= lines only count "
            f"from {first_id}. Put the image's name or the subject's id there."
        )

    def _contradicts_counter(self, match: _Match) -> bool:
        """Return whether a set's image name conflicts with the row that has the set's id."""
        records = self._find_by_id(match.landmark_set.id)
        if not records or not match.landmark_set.image or records[0] in match.by_image:
            return False
        if match.by_image or self._image_names[records[0]]:
            return True
        # The table has no images to compare, but "child4.jpg" with ID=3 suggests subject 4.
        numbers = re.findall(r"\d+", get_image_stem(match.landmark_set.image))
        named = [record for number in numbers for record in self._find_by_id(number)]
        return bool(named) and records[0] not in named

    def _assign_if_consistent(self, match: _Match, record: SubjectRecord) -> None:
        """Assign the set to `record`, unless it names another row's image or id."""
        landmark_set, image_name = match.landmark_set, self._image_names[record]
        if image_name == record.landmark_file:  # the image is embedded in the landmark file
            record.landmark_set = landmark_set
            return
        is_accepted = record.id in self._validation.options.accept
        for name, named in ((landmark_set.image, match.by_image), (landmark_set.id, match.by_id)):
            if named and record not in named:
                _add_mismatch(record, name, f"subject {named[0].id}", fatal=not is_accepted)
                if not is_accepted:
                    return
                break
        if landmark_set.image and image_name:
            self._has_known_image[record] = bool(match.by_image)
        record.landmark_set = landmark_set


def _add_mismatch(record: SubjectRecord, name: str, description: str, *, fatal: bool) -> None:
    """Report that the landmark file of `record` names `name`, which is `description`."""
    record.add_problem(
        ProblemCode.IMAGE_NAME_MISMATCH,
        f'{record.landmark_file} says that its points belong to "{name}", which is {description}. '
        f"Correct the row or the file. If the pairing is right, give --accept {record.id}.",
        fatal=fatal,
    )


def normalize_subject_id(subject_id: str) -> str:
    """Remove letter case, leading zeros and a final ".0", which spreadsheets change."""
    return re.sub(r"^0+(?=\d)|(?<=\d)\.0$", "", normalize_file_name(subject_id))


def _iter_image_keys(image_name: str) -> Iterator[tuple[str, ...]]:
    """Yield the trailing parts of an image path, longest first, with and without its suffix."""
    parts = PureWindowsPath(normalize_file_name(image_name.strip('"'))).parts
    if not parts:
        return
    # A LabelMe file stands for the image that it embeds.
    stem = IMAGE_SUFFIX.sub("", parts[-1].removesuffix(".json"))
    for start in range(len(parts)):
        directories = parts[start:-1]
        yield *directories, stem, parts[-1]
        yield *directories, stem
