"""Detecting the scheme of a set of labels, and merging labels that name the same landmark."""

from collections import Counter
from collections.abc import Sequence

from qcnb.cohort.schemes import SCHEMES, match_scheme_names, normalize_label


def detect_scheme(label_lists: list[list[str]], excluded: Sequence[str] = ()) -> str:
    """Return the scheme of the subjects' `label_lists`, or "". Ignore `excluded` labels."""
    label_counts = Counter(label for labels in label_lists for label in set(labels))
    key_counts = Counter(normalize_label(label) for label in label_counts.elements())
    for label in excluded:
        key_counts.pop(normalize_label(label), None)
    matches = {scheme: match_scheme_names(label_counts, scheme) for scheme in SCHEMES}
    for scheme, names_by_label in matches.items():
        if len(set(names_by_label.values())) == len(SCHEMES[scheme].names):
            return scheme
    # For an incomplete scheme, every label that half the subjects have must be in some scheme.
    matched_keys = {normalize_label(label) for labels in matches.values() for label in labels}
    unmatched_counts = (count for key, count in key_counts.items() if key not in matched_keys)
    if any(2 * count >= len(label_lists) for count in unmatched_counts):
        return ""
    scheme = max(reversed(matches), key=lambda scheme: len(matches[scheme]))
    names = set(matches[scheme].values())
    return scheme if len(names) >= 4 and any(len(name) > 1 for name in names) else ""


def get_canonical_names(
    label_lists: list[list[str]], scheme: str, excluded: Sequence[str] = ()
) -> dict[str, str]:
    """Map each label, `excluded` ones too, to its name in `scheme` or its commonest spelling."""
    label_counts = Counter(label for labels in label_lists for label in labels)
    all_labels = [*label_counts, *excluded]
    spellings = {normalize_label(label): label for label, _ in reversed(label_counts.most_common())}
    scheme_names = match_scheme_names(all_labels, scheme) if scheme else {}
    names = {
        label: scheme_names.get(label, spellings.get(normalize_label(label), label))
        for label in all_labels
    }
    # Labels that occur together in most subjects, such as Li and LI, are different landmarks.
    collision_counts = Counter(
        name
        for labels in label_lists
        for name, count in Counter(names[label] for label in set(labels)).items()
        if count > 1
    )
    return {
        label: label if 2 * collision_counts[name] > len(label_lists) else name
        for label, name in names.items()
    }
