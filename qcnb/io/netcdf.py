"""qcnb's netCDF files: a kind, a format version, checksums, and complex variables as two reals."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO

import h5netcdf
import h5py
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from qcnb import __version__
from qcnb.errors import InputError
from qcnb.io.lazy_arrays import create_file_lock, join_parts
from qcnb.io.lazy_arrays import is_lazy as is_lazy
from qcnb.io.output import DISK_FULL_ERRNOS, PathLike, atomic_output

FORMAT_VERSIONS = {"study": 2, "model": 2, "detector": 1}

_SPARE_BYTES = 1_000_000
_FIELD_DIMENSIONS = ("subject", "y", "x")
_CHUNK_CHECKSUM = {"fletcher32": True}
_HDF5_VERSION = ("v110", "v110")
"""The oldest HDF5 format that has checksums on its chunk indices."""
_CHECKSUM_GROUP, _CHECKSUM_ATTRIBUTE = "integrity", "metadata_sha256"
"""xarray ignores groups, so a file that it has rewritten carries no outdated checksum."""
_POINTER_ATTRIBUTES = {"DIMENSION_LIST", "REFERENCE_LIST"}
_COMPLEX_PARTS = {"real": "real part", "imag": "imaginary part"}


def write_dataset(
    dataset: xr.Dataset,
    path: PathLike,
    *,
    kind: str,
    overwrite: bool = False,
    inputs: Iterable[PathLike] = (),
) -> None:
    """Write `dataset` atomically, holding one subject's fields in memory at a time.

    `kind` is a key of `FORMAT_VERSIONS`. See `check_output` for `overwrite` and `inputs`.
    """
    fields = {
        str(name): field.variable
        for name, field in dataset.data_vars.items()
        if field.dims == _FIELD_DIMENSIONS
    }
    subject_count = dataset.sizes["subject"] if fields else 0
    rows = (
        {name: field[index].values for name, field in fields.items()}
        for index in range(subject_count)
    )
    attributes = {name: field.attrs for name, field in fields.items()}
    with atomic_output(path, overwrite=overwrite, inputs=inputs) as temporary_path:
        write_fields(temporary_path, rows, subject_count, attributes)
        write_metadata(temporary_path, dataset.drop_vars(fields), kind=kind)


def write_fields(
    path: Path,
    rows: Iterator[Mapping[str, NDArray]],
    subject_count: int,
    attributes: Mapping[str, Mapping],
) -> None:
    """Create a file, and write each subject's `(y, x)` fields as `rows` yields them."""
    first_row = next(rows, {})
    byte_count = subject_count * sum(field.nbytes + 200 for field in first_row.values())
    _reserve_disk_space(path, byte_count)
    with (
        h5py.File(path, "w", track_order=True, libver=_HDF5_VERSION) as hdf5_file,
        h5netcdf.File(hdf5_file, "w") as netcdf_file,
    ):
        _reserve_disk_space(path, byte_count)  # Opening truncated the file.
        datasets: dict[str, h5py.Dataset] = {}
        for name, field in first_row.items():
            if not datasets:
                sizes = (subject_count, *field.shape)
                netcdf_file.dimensions = dict(zip(_FIELD_DIMENSIONS, sizes, strict=True))
            variable = xr.Variable(_FIELD_DIMENSIONS[1:], field, attributes[name])
            for part_name, part in _split_complex(name, variable).items():
                netcdf_file.create_variable(
                    part_name,
                    _FIELD_DIMENSIONS,
                    part.dtype,
                    chunks=(1, *part.shape),
                    **_CHUNK_CHECKSUM,
                ).attrs.update(part.attrs)
                datasets[part_name] = hdf5_file[part_name]
        for index, row in enumerate(chain([first_row], rows)):
            for name, field in row.items():
                variable = xr.Variable(_FIELD_DIMENSIONS[1:], field)
                for part_name, part in _split_complex(name, variable).items():
                    datasets[part_name][index] = part.values


def get_file_attributes(kind: str) -> dict[str, str | int]:
    """Return the attributes that identify a file of this `kind`."""
    return {"qcnb_file": kind, "format_version": FORMAT_VERSIONS[kind], "qcnb_version": __version__}


def write_metadata(path: Path, dataset: xr.Dataset, *, kind: str) -> None:
    """Complete a file from `write_fields` with all other variables, attributes and a checksum."""
    stored = dataset.drop_encoding().compute().assign_attrs(get_file_attributes(kind))
    for name in dataset.data_vars:
        if (variable := stored.variables[name]).dtype.kind == "c":
            stored = stored.drop_vars([name]).assign(_split_complex(str(name), variable))
    encoding = {
        name: _CHUNK_CHECKSUM
        for name, variable in stored.variables.items()
        if variable.dtype.kind in "fiu" and variable.ndim and variable.size
    }
    _reserve_disk_space(path, 2 * stored.nbytes)
    # `to_netcdf` imports Dask and distributed if they are installed, which is slow.
    with xr.backends.H5NetCDFStore.open(str(path), mode="a", lock=create_file_lock()) as store:
        stored.dump_to_store(store, encoding=encoding)
    _reserve_disk_space(path, 0)
    with h5py.File(path, "r+") as file:
        checksum = np.bytes_(_compute_checksum(file))
        file.create_group(_CHECKSUM_GROUP, track_order=True).attrs[_CHECKSUM_ATTRIBUTE] = checksum


def open_dataset(source: PathLike | IO[bytes], *, kind: str) -> xr.Dataset:
    """Open and verify a file of this `kind`. Variables on (subject, y, x) stay on disk."""
    if isinstance(source, str | os.PathLike):
        source = Path(source)
        if not source.is_file():
            raise InputError(f"{source}: there is no such file.")
    damage_message = (
        f"{source} is damaged, or is not a qcnb {kind}. Restore it from a copy, or create it again."
    )
    with ExitStack() as cleanup:
        try:
            with h5py.File(source, "r") as file:
                _check_format(file.attrs, source, kind)
                if _CHECKSUM_GROUP in list(file):
                    expected_checksum = file[_CHECKSUM_GROUP].attrs[_CHECKSUM_ATTRIBUTE]
                    if expected_checksum != _compute_checksum(file).encode():
                        raise InputError(f"{damage_message} Its metadata checksum does not match.")
            dataset = xr.open_dataset(
                source, engine="h5netcdf", cache=False, decode_times=False, lock=create_file_lock()
            )
            cleanup.enter_context(dataset)
            for variable in dataset.variables.values():
                if variable.dims != _FIELD_DIMENSIONS:
                    variable.load()
        except InputError, PermissionError:
            raise
        except (OSError, ValueError, KeyError, RuntimeError, TypeError) as error:
            raise InputError(damage_message) from error
        _join_complex_variables(dataset, damage_message)
        cleanup.pop_all()
    return dataset


def _reserve_disk_space(path: Path, byte_count: int) -> None:
    """Raise `OSError` unless `path` can grow by `byte_count`: HDF5 crashes on a full disk."""
    byte_count += _SPARE_BYTES
    if hasattr(os, "posix_fallocate"):
        # Not append mode, in which glibc cannot emulate fallocate on file systems that lack it.
        with path.open("r+b") as file:
            try:
                os.posix_fallocate(file.fileno(), 0, path.stat().st_size + byte_count)
                return
            except OSError as error:
                if error.errno in DISK_FULL_ERRNOS:
                    raise
    if shutil.disk_usage(path.parent).free < byte_count:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))


def _split_complex(name: str, variable: xr.Variable) -> dict[str, xr.Variable]:
    if variable.dtype.kind != "c":
        return {name: variable}
    parts = {}
    for suffix, description in _COMPLEX_PARTS.items():
        attributes = dict(variable.attrs)
        if "long_name" in attributes:
            attributes["long_name"] += f", {description}"
        values = getattr(variable.values, suffix)
        parts[f"{name}_{suffix}"] = xr.Variable(variable.dims, values, attributes)
    return parts


def _join_complex_variables(dataset: xr.Dataset, damage_message: str) -> None:
    """Undo `_split_complex` in place, and make read errors of fields raise `InputError`."""
    for name in list(map(str, dataset.data_vars)):
        if name not in dataset:
            continue
        stem, is_field = name.rpartition("_")[0], dataset.variables[name].dims == _FIELD_DIMENSIONS
        part_names = [f"{stem}_{suffix}" for suffix in _COMPLEX_PARTS]
        if name in part_names and all(part_name in dataset for part_name in part_names):
            joined = join_parts([dataset.variables[key] for key in part_names], damage_message)
            if long_name := joined.attrs.get("long_name"):
                joined.attrs["long_name"] = long_name.removesuffix(f", {_COMPLEX_PARTS['real']}")
            for part_name in part_names:
                del dataset[part_name]
            dataset[stem] = joined if is_field else joined.load()
        elif is_field:
            dataset[name] = join_parts([dataset.variables[name]], damage_message)


def _check_format(attributes: Mapping, source: object, kind: str) -> None:
    actual_kind = attributes["qcnb_file"] if "qcnb_file" in list(attributes) else ""
    if isinstance(actual_kind, bytes):
        actual_kind = actual_kind.decode()
    if actual_kind != kind:
        description = (
            f"a {actual_kind}"
            if actual_kind in FORMAT_VERSIONS
            else "damaged, or a netCDF file from another program"
        )
        raise InputError(f"{source} is {description}, but a qcnb {kind} is needed here.")
    if (version := np.asarray(attributes["format_version"]).item()) > FORMAT_VERSIONS[kind]:
        raise InputError(
            f"{source} has format version {version}, which is newer than "
            f"qcnb {__version__} reads ({FORMAT_VERSIONS[kind]}). Upgrade qcnb."
        )


def _compute_checksum(file: h5py.File) -> str:
    """Hash every name, attribute and value, except values that have HDF5 chunk checksums."""
    digest = hashlib.sha256()
    for name in ["/", *sorted(set(file) - {_CHECKSUM_GROUP})]:
        node = file[name]
        digest.update(name.encode())
        for key in sorted(set(node.attrs) - _POINTER_ATTRIBUTES):
            digest.update(key.encode() + _serialize_values(node.attrs[key]))
        if isinstance(node, h5py.Dataset):
            digest.update(_serialize_values(node.shape))
            if not (node.fletcher32 and node.ndim == len(_FIELD_DIMENSIONS)):
                digest.update(_serialize_values(node[()]))
    return digest.hexdigest()


def _serialize_values(values: ArrayLike | h5py.Empty) -> bytes:
    """Return bytes that depend on `values` alone, not on the platform or library versions."""
    if isinstance(values, h5py.Empty):
        return b""
    array = np.asarray(values)
    if array.dtype.kind in "OSU":
        texts = [one.decode() if isinstance(one, bytes) else str(one) for one in array.flat]
        return json.dumps(texts).encode()
    return array.astype(array.dtype.newbyteorder("<")).tobytes()
