"""Reusable registration records: those of an interrupted run, and those of the previous study."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xarray as xr

from qcnb.errors import InputError
from qcnb.io.checkpoints import load_checkpoint, lock_checkpoints, save_checkpoint
from qcnb.study.records import RECORD_DIMENSIONS, Record

TEMPLATE_KEY = "template"
"""The key of the template, which is stored beside the records that were registered to it."""


@contextmanager
def lock_checkpoint_directory(output: Path) -> Iterator[Path]:
    """Yield the private checkpoint directory of `output`, for this run's exclusive use.

    A directory without a subject's record is removed.
    """
    directory = output.with_name(f".{output.name}.partial")
    with lock_checkpoints(directory, output):
        try:
            yield directory
        finally:
            if all(path.stem == TEMPLATE_KEY for path in directory.glob("*.npz")):
                CheckpointStore(directory).delete_records()


class CheckpointStore:
    """Records by fingerprint, from `previous_study` or `directory`. New ones go to `directory`."""

    def __init__(self, directory: Path, previous_study: xr.Dataset | None = None) -> None:
        self._directory, self._previous_study = directory, previous_study
        fingerprints = () if previous_study is None else previous_study["fingerprint"].values
        self._indices = {fingerprint: index for index, fingerprint in enumerate(fingerprints)}

    def __contains__(self, fingerprint: str) -> bool:
        return fingerprint in self._indices or (self._directory / f"{fingerprint}.npz").exists()

    def load_record(self, fingerprint: str) -> Record | None:
        """Return a record, or None if it is truncated or damaged."""
        if self._previous_study is None or fingerprint not in self._indices:
            return load_checkpoint(self._directory, fingerprint)
        with suppress(InputError, OSError, EOFError, ValueError):
            variables, index = self._previous_study.variables, self._indices[fingerprint]
            names = [name for name in RECORD_DIMENSIONS if name in variables]
            return {name: variables[name][index].values for name in names}
        return None

    def save_record(self, fingerprint: str, record: Record) -> None:
        """Save a record atomically."""
        save_checkpoint(self._directory, fingerprint, record)

    def delete_records(self) -> None:
        """Delete the records in the directory."""
        for path in self._directory.glob("*.npz"):
            path.unlink()
