import errno
import os

import numpy as np
import pytest
import xarray as xr

from qcnb import InputError
from qcnb.io.netcdf import is_lazy, open_dataset, write_dataset


@pytest.fixture
def dataset():
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    return xr.Dataset(
        {"mu": (("subject", "y", "x"), values * (1 + 2j)), "intercept": 0.123456789},
        {"subject": ["first-id", "second-id"]},
        {"model_settings": '{"alpha": 0.75}'},
    )


def test_fields_are_lazy_until_loaded(dataset, tmp_path):
    write_dataset(dataset, tmp_path / "model.nc", kind="model")
    with open_dataset(tmp_path / "model.nc", kind="model") as opened:
        assert opened.mu[1, [2, 0], 1:].equals(dataset.mu[1, [2, 0], 1:])
        assert is_lazy(opened.variables["mu"])
        assert not is_lazy(opened.load().variables["mu"])
        assert opened.equals(dataset)


@pytest.mark.parametrize(
    "stored_bytes",
    [b"0.75}", b"second-id", np.float64(0.123456789).tobytes(), np.float32([21, 22]).tobytes()],
    ids=["attribute", "string", "scalar", "field"],
)
def test_one_flipped_bit_raises_input_error(dataset, tmp_path, stored_bytes):
    write_dataset(dataset, path := tmp_path / "model.nc", kind="model")
    content = bytearray(path.read_bytes())
    content[content.index(stored_bytes) + 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"), open_dataset(path, kind="model") as opened:
        opened.load()


def test_file_system_without_fallocate(dataset, tmp_path, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "posix_fallocate", raise_unsupported)
    monkeypatch.setattr(os, "link", raise_unsupported)
    write_dataset(dataset, tmp_path / "model.nc", kind="model")
    with open_dataset(tmp_path / "model.nc", kind="model") as opened:
        assert opened.equals(dataset)
