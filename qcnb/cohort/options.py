"""The options with which a cohort is read."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from qcnb.cohort.headers import parse_column_mapping
from qcnb.errors import InputError
from qcnb.io.output import PathLike

Names = PathLike | Mapping[str, str] | Sequence[str] | None

_UNITS = ("px", "mm", "cm")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keywords of `read_cohort`, validated and normalized.

    Parameters
    ----------
    control, names, unit, y_axis, keep, leave_out, columns, accept, skip_unusable, allow_untraced
        As for `read_cohort`. A single string stands for a list of one, and None for the default.

    Examples
    --------
    >>> ReadOptions(unit="MM", keep="site").to_keywords()
    {'unit': 'mm', 'keep': ('site',)}
    """

    control: str | None = None
    names: Names = None
    unit: str = "px"
    y_axis: str | None = None
    keep: Sequence[str] = ()
    leave_out: Sequence[str] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    accept: Sequence[str] = ()
    skip_unusable: bool = False
    allow_untraced: bool = False

    def __post_init__(self) -> None:
        normalized = {
            "names": os.fspath(self.names) if isinstance(self.names, os.PathLike) else self.names,
            "unit": (self.unit or "px").lower(),
            "y_axis": self.y_axis.lower() if self.y_axis else None,
            "keep": _as_tuple(self.keep),
            "leave_out": _as_tuple(self.leave_out),
            "columns": parse_column_mapping(self.columns or {}),
            "accept": _as_tuple(self.accept),
        }
        for name, value in normalized.items():
            object.__setattr__(self, name, value)
        if self.unit not in _UNITS:
            raise InputError(f'--unit is "{self.unit}", but must be one of {", ".join(_UNITS)}.')
        if self.y_axis not in (None, "down", "up"):
            raise InputError(f'--y-axis is "{self.y_axis}", but must be down or up.')

    @property
    def excluded_labels(self) -> list[str]:
        """The landmarks of `leave_out`, in which one value may list several with commas."""
        return [label.strip() for value in self.leave_out for label in value.split(",")]

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, as keywords of `read_cohort`."""
        defaults = vars(ReadOptions())
        values = {option.name: getattr(self, option.name) for option in fields(self)}
        return {name: value for name, value in values.items() if value != defaults[name]}


def _as_tuple(values: Sequence[str] | None) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(map(str, values or ()))
