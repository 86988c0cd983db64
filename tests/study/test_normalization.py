import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import qcnb
from qcnb.study import covariates, get_quality_table, get_relaxed_table, normalize_study, scored


def test_every_stored_variable_has_a_long_name_and_units(coarse_study, tmp_path):
    qcnb.save_study(coarse_study, tmp_path / "study.nc")
    with xr.open_dataset(tmp_path / "study.nc") as stored:
        assert all({"long_name", "units"} <= one.attrs.keys() for one in stored.variables.values())
        assert stored.mu_imag.long_name == "Beltrami coefficient, imaginary part"
        assert (stored.age.units, stored.displacement_real.units) == ("years", "pixel")
    assert coarse_study.mu.long_name == "Beltrami coefficient"


def test_scored_follows_reassigned_groups(coarse_study, tmp_path):
    assert coarse_study.scored.sum() == 12
    regrouped = coarse_study.assign_coords(group=coarse_study.group.where(coarse_study.age < 10))
    expected = coarse_study.scored.values & (coarse_study.age.values < 10)
    assert np.array_equal(scored(regrouped), expected)
    qcnb.save_study(regrouped, tmp_path / "study.nc")
    with xr.open_dataset(tmp_path / "study.nc") as stored:
        assert np.array_equal(stored.scored, expected)


def test_selection_by_where_is_saved_like_selection_by_index(coarse_study, tmp_path):
    is_case = coarse_study.group == "case"
    qcnb.save_study(coarse_study.where(is_case, drop=True), tmp_path / "study.nc")
    expected = coarse_study.isel(subject=is_case.values)
    with qcnb.open_study(tmp_path / "study.nc") as study:
        assert study.identical(expected)
        assert study.dtypes == expected.dtypes
    with pytest.raises(qcnb.InputError, match="drop=True"):
        normalize_study(coarse_study.where(is_case))


def test_added_coordinates_are_covariates(coarse_study, tmp_path):
    site = pd.Series(["north", None, "south"] * 4, dtype="category")
    added = {"study site": ("subject", site), "height": ("subject", np.arange(12.0))}
    qcnb.save_study(coarse_study.assign_coords(added), tmp_path / "study.nc")
    with qcnb.open_study(tmp_path / "study.nc") as study:
        table = covariates(study)
    assert table["study_site"].tolist() == ["north", "", "south"] * 4
    assert table["height"].tolist() == list(range(12))


def test_format_1_gains_the_new_variables(coarse_study, tmp_path):
    path, new_names = tmp_path / "study.nc", ["image_hash", "inverted", "accepted", "source"]
    qcnb.save_study(coarse_study, tmp_path / "current.nc")
    with xr.open_dataset(tmp_path / "current.nc") as stored:
        old = stored.drop_vars([*new_names, "scored"]).drop_attrs().drop_encoding()
        old.assign_attrs(stored.attrs, format_version=1).to_netcdf(path, engine="h5netcdf")
    with h5py.File(path) as file:
        assert "integrity" not in file
    with qcnb.open_study(path) as study:
        assert study.drop_vars("image_hash").equals(coarse_study.drop_vars("image_hash"))
        assert set(study.image_hash.values) == {""}
        assert study.mu.attrs == coarse_study.mu.attrs


def test_residuals_are_in_millimetres_where_there_is_a_scale(coarse_study):
    study = coarse_study.isel(subject=[0, 1]).copy(deep=True)
    study["mm_per_pixel"][:] = [0.5, np.nan]
    study["residual"][:, 2], study["relaxed"][:, 2] = 6.0, True
    columns = ["landmark", "residual", "unit"]
    assert get_relaxed_table(study)[columns].values.tolist() == [["Ba", 3, "mm"], ["Ba", 6, "px"]]
    assert get_quality_table(study)["max_residual"].tolist() == [3, 6]
    assert "Ba" in get_quality_table(study)["warning"].iloc[0]
