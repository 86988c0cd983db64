"""The built-in sets of cephalometric landmarks."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache

# name: (x, y, definition, synonyms). x and y are approximate millimetres from sella on a head that
# faces right, y down. They are used only to detect the orientation and gross errors.
_LANDMARKS = {
    "S": (0, 0, "Sella: the centre of the pituitary fossa", "sella turcica"),
    "N": (66, -9, "Nasion: the front of the frontonasal suture", "Na"),
    "Or": (52, 19, "Orbitale: the lowest point of the orbit's rim", "orbital"),
    "Po": (-22, 20, "Porion: the top of the external ear canal", ""),
    "Ba": (-25, 35, "Basion: the front edge of the foramen magnum", ""),
    "Ar": (-14, 30, "Articulare: where the back of the ramus crosses the skull base", ""),
    "ANS": (67, 43, "Anterior nasal spine: the front tip of the hard palate", ""),
    "PNS": (17, 44, "Posterior nasal spine: the back tip of the hard palate", ""),
    "A": (63, 50, "Point A: the deepest point of the upper jaw's front", "A point, subspinale"),
    "B": (57, 89, "Point B: the deepest point of the lower jaw's front", "B point, supramentale"),
    "Pog": (57, 102, "Pogonion: the front of the bony chin", "Pg"),
    "Gn": (55, 106, "Gnathion: the bony chin, midway between its front and its bottom", ""),
    "Me": (50, 108, "Menton: the bottom of the bony chin", ""),
    "Go": (-7, 75, "Gonion: the corner of the lower jaw's angle", ""),
    "LI": (65, 70, "Lower incisor: its tip", "L1, lower incisal incision, incision inferius"),
    "UI": (68, 72, "Upper incisor: its tip", "U1, upper incisal incision, incision superius"),
    "UL": (81, 62, "Upper lip: its most forward point", "labrale superius"),
    "LL": (78, 80, "Lower lip: its most forward point", "labrale inferius"),
    "Sn": (78, 48, "Subnasale: where the nose meets the upper lip", ""),
    "PogSoft": (68, 102, "Soft tissue pogonion: the front of the chin's skin", "Pog', Pg', STPog"),
    "H": (12, 105, "Hyoid: the front upper point of its body", "hyoidale, hyoid bone, Hy"),
    "Tant": (59, 72, "Tongue tip: the tongue's most forward point", "tip of tongue"),
    "u1": (-2, 68, "Uvula tip: the lower end of the soft palate", "uvula, tip of uvula"),
    "Va": (-5, 100, "Vallecula: the pit between the tongue's base and the epiglottis", ""),
    "Phw": (-20, 105, "Pharyngeal wall: the back wall, level with H", "posterior pharyngeal wall"),
    "ph1": (-7, 83, "Narrowest airway, front: the tongue's side of the narrowest gap", ""),
    "ph2": (-17, 83, "Narrowest airway, back: the wall's side of the narrowest gap", ""),
}
# In other conventions U1 is an incisor and Li a lip. Unless the scheme is complete, such a label
# matches only in the scheme's own letter case, and together with one of its context labels.
_AMBIGUOUS_KEYS = {"u1", "l1", "li"}
_CONTEXT_KEYS = {"u1": {"tant", "va", "phw", "ph1", "ph2"}, "LI": {"ui", "ll"}}


@dataclass(frozen=True)
class Scheme:
    """A set of named landmarks.

    Parameters
    ----------
    names : tuple of str
        The short names, in the order in which files number them.
    unmatched : tuple of str
        Landmarks that do not correspond between subjects, and are used only for distances.
    """

    names: tuple[str, ...]
    unmatched: tuple[str, ...] = ()

    @property
    def definitions(self) -> dict[str, str]:
        """The full name and the anatomical definition of each landmark."""
        return {name: _LANDMARKS[name][2] for name in self.names}


_PAPER = "N S Ba ANS PNS A B Gn Me Go Ar H Tant u1 Va Phw ph1 ph2"
_ISBI = "S N Or Po A B Pog Me Gn Go LI UI UL LL Sn PogSoft PNS ANS Ar"
SCHEMES = {
    "paper": Scheme(tuple(_PAPER.split()), unmatched=("Phw", "ph1", "ph2")),
    "isbi2015": Scheme(tuple(_ISBI.split())),
}


@lru_cache(maxsize=4096)
def normalize_label(label: str) -> str:
    """Remove letter case and separators, but not a prime: Pog' is on the skin, Pog on the bone."""
    label = unicodedata.normalize("NFKC", re.sub("[’′`´]", "'", label))
    return re.sub(r"[\s_.-]", "", label.casefold())


@cache
def _build_synonym_index(scheme: str) -> dict[str, str]:
    """Return the short name for each normalized spelling of the landmarks of `scheme`."""
    index = {}
    for name in SCHEMES[scheme].names:
        _, _, definition, synonyms = _LANDMARKS[name]
        for form in (name, definition.partition(":")[0], *filter(None, synonyms.split(", "))):
            for spelling in (form, f"{form} ({name})", f"{name} ({form})"):
                index[normalize_label(spelling)] = name
    return index


def match_scheme_names(labels: Iterable[str], scheme: str) -> dict[str, str]:
    """Return the short name in `scheme` for each of `labels` that matches unambiguously."""
    index = _build_synonym_index(scheme)
    keys = {label: normalize_label(label) for label in labels}
    matches = {label: index[key] for label, key in keys.items() if key in index}
    present_keys = set(keys.values())
    has_context = {label for label in keys if present_keys & _CONTEXT_KEYS.get(label, set())}
    is_complete = len(set(matches.values())) == len(SCHEMES[scheme].names)
    return {
        label: name
        for label, name in matches.items()
        if keys[label] not in _AMBIGUOUS_KEYS
        or (label == name if label in has_context else is_complete)
    }


def get_typical_shape(names: Iterable[str]) -> list[complex]:
    """Return the approximate positions of `names`, in mm, on a head that faces right."""
    return [complex(*_LANDMARKS[name][:2]) for name in names]
