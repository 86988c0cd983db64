"""Registering subjects in parallel, and streaming their records into a study file."""

import shutil
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from qcnb.cohort.types import Subject
from qcnb.io.netcdf import get_file_attributes, open_dataset, write_fields, write_metadata
from qcnb.study.checkpoint import CheckpointStore
from qcnb.study.normalization import get_attributes, normalize_study
from qcnb.study.records import RECORD_DIMENSIONS, Record, ReferenceData, register_subject
from qcnb.study.workers import Workers

_MAX_BYTES_IN_MEMORY = 250e6
_BYTES_PER_VERTEX = 21
"""Of `mu`, `displacement`, `log_jacobian` and `film`."""


def build_unsaved_study(
    metadata: xr.Dataset, subjects: Sequence[Subject], workers: Workers
) -> xr.Dataset:
    """Register `subjects`. A large study stays in an anonymous file, which closing deletes."""
    register = partial(register_subject, ReferenceData.from_dataset(metadata))
    records = workers.map_registration(register, subjects)
    vertex_count = len(subjects) * metadata.sizes["y"] * metadata.sizes["x"]
    if vertex_count * _BYTES_PER_VERTEX <= _MAX_BYTES_IN_MEMORY:
        with closing(records):
            variables = _stack_records(records, len(subjects))
        return normalize_study(metadata.assign(variables)).assign_attrs(
            get_file_attributes("study")
        )
    with tempfile.TemporaryDirectory(prefix="qcnb-") as directory:
        path = Path(directory, "study.nc")
        path.touch()
        write_study(path, metadata, records)
        # Windows cannot delete an open file, except one that was created as temporary.
        anonymous_file = tempfile.TemporaryFile(prefix="qcnb-")  # noqa: SIM115
        with path.open("rb") as file:
            shutil.copyfileobj(file, anonymous_file)
    stored = open_dataset(anonymous_file, kind="study")
    study, cleanup = normalize_study(stored), ExitStack()
    cleanup.enter_context(anonymous_file)
    cleanup.enter_context(stored)
    study.set_close(cleanup.close)
    return study


def generate_records(
    metadata: xr.Dataset, subjects: Sequence[Subject], workers: Workers, store: CheckpointStore
) -> Generator[Record]:
    """Yield each subject's record, from `store` if it is there. Save new records to `store`."""
    register = partial(register_subject, ReferenceData.from_dataset(metadata))
    rows = [
        (subject, fingerprint, fingerprint in store)
        for subject, fingerprint in zip(subjects, metadata["fingerprint"].values, strict=True)
    ]
    pending = [subject for subject, _, is_stored in rows if not is_stored]
    with closing(workers.map_registration(register, pending)) as new_records:
        for subject, fingerprint, is_stored in rows:
            if is_stored:
                yield store.load_record(fingerprint) or register(subject)
            else:
                record = next(new_records)
                store.save_record(fingerprint, record)
                yield record
        next(new_records, None)  # Reports the last subject's progress.


def write_study(path: Path, metadata: xr.Dataset, records: Generator[Record]) -> None:
    """Write the fields of each record as it arrives, and then all other variables."""
    small_records = []

    def extract_fields() -> Iterator[Record]:
        for record in records:
            fields = {name: values for name, values in record.items() if values.ndim == 2}
            small_records.append({name: record[name] for name in record if name not in fields})
            yield fields

    attributes = {name: get_attributes(name) for name in RECORD_DIMENSIONS}
    with closing(records):
        write_fields(path, extract_fields(), metadata.sizes["subject"], attributes)
    variables = _stack_records(small_records, len(small_records))
    write_metadata(path, metadata.assign(variables), kind="study")


def _stack_records(records: Iterable[Record], subject_count: int) -> dict[str, tuple]:
    """Return the records' values as xarray variables on `subject`."""
    arrays: Record = {}
    for index, record in enumerate(records):
        for name, values in record.items():
            if not index:
                arrays[name] = np.empty((subject_count, *values.shape), values.dtype)
            arrays[name][index] = values
    return {
        name: (("subject", *RECORD_DIMENSIONS[name]), values, get_attributes(name))
        for name, values in arrays.items()
    }
