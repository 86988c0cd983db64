"""Parsing the group column of a cohort table."""

import re
from collections import Counter

from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import CohortValidation
from qcnb.errors import format_list
from qcnb.io.cells import is_missing, normalize_header

_CONTROL_WORDS = {"control", "controls"}
_CASE_WORD = re.compile(r"cases?|osas?|(mild|moderate|severe)(to|or|moderate|severe)*(osas?)?")
# These mean a missing value, but also a severity of "none", or a group called ND.
_AMBIGUOUS_WORDS = {"none", "nd"}


def read_groups(validation: CohortValidation, cells: list[str]) -> None:
    """Set each record's group from its cell in `cells`."""
    control = validation.options.control
    words = [_normalize_group(cell) for cell in cells]
    control_words = _CONTROL_WORDS
    if control is not None:
        control_word = _normalize_group(str(control))
        # A table that qcnb wrote has "control" in place of the user's word.
        if control_word in words or not _CONTROL_WORDS & set(words):
            control_words = {control_word}
    word_counts = Counter(
        word
        for word, cell in zip(words, cells, strict=True)
        if word in {*control_words, *_AMBIGUOUS_WORDS, "+"} or not is_missing(cell)
    )
    used_controls = control_words & set(word_counts)
    other_words = set(word_counts) - control_words
    if not word_counts.keys() - _AMBIGUOUS_WORDS - control_words and not used_controls:
        return
    if used_controls and other_words - _AMBIGUOUS_WORDS:
        other_words -= _AMBIGUOUS_WORDS
    case_words = set(filter(_CASE_WORD.fullmatch, other_words))
    unknown = [word for word, _ in word_counts.most_common() if word in other_words - case_words]
    has_second_word = unknown and not case_words and (used_controls or len(word_counts) == 1)
    if control is not None and has_second_word:
        # The commonest other word means a case. A third is more likely a typing error.
        case_words = {unknown.pop(0)}
    if unknown and not used_controls:
        used_cells = (cell for word, cell in zip(words, cells, strict=True) if word in word_counts)
        validation.add_problem(
            f"the groups are {format_list(dict.fromkeys(used_cells))}, and none is "
            f'"{control or "control"}". Give the word for a control with --control '
            "(control= in Python)."
        )
        return
    for record, word, cell in zip(validation.records, words, cells, strict=True):
        if word in control_words or word in case_words:
            record.group = "control" if word in control_words else "case"
        elif word in unknown:
            expected = format_list(sorted(used_controls | (case_words or {"case"})))
            text = f'the group "{cell}" is none of {expected}. Correct it, or leave it empty.'
            if not case_words:
                text += ' To take any second word for a case, give --control "control".'
            record.add_problem(ProblemCode.UNKNOWN_GROUP, text)


def _normalize_group(cell: str) -> str:
    """Normalize `cell` but keep its signs: OSA+, OSA- and OSA? differ, as do -1 and 1."""
    text = re.sub(r"[\s()\[\]]", "", re.sub("[−–—]", "-", cell))
    text = re.sub(r"^([+-]?\d+)[.,]0+$", r"\1", text)
    return normalize_header(text) + "".join(re.findall(r"^-(?=\d)|[+-]$|[<>?]", text))
