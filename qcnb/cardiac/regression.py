"""The book's method: learn the diffusivities from the two ECG features of many hearts' beats."""

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander2d
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler

from qcnb.arrays import FloatArray
from qcnb.cardiac.beat import PARAMETERS
from qcnb.cardiac.mars import MARS
from qcnb.cardiac.runs import training_set
from qcnb.errors import InputError


def make_regressor(kind: str = "polynomial", *, degree: int = 3) -> BaseEstimator:
    """Return a scikit-learn estimator from (duration, axis) to (c_myo, c_lv, c_rv).

    Each diffusivity is fitted on its own and, as in the book, nothing keeps it positive.

    Parameters
    ----------
    kind : {"polynomial", "mars", "boosting"}
        The family of the regressor.
    degree : int
        The polynomial's highest power of each feature, N.

    Returns
    -------
    sklearn.base.BaseEstimator
        Unfitted.

    Examples
    --------
    >>> from qcnb.cardiac import make_heart, simulate_runs
    >>> table = training_set(simulate_runs([make_heart(seed=0)], beats=40))
    >>> g = make_regressor(degree=2).fit(table[["duration", "axis"]], table["c_myo"])
    """
    if kind == "polynomial":
        powers = FunctionTransformer(_make_polynomial_features, kw_args={"degree": degree})
        # Ordinary least squares: LinearRegression would truncate small singular values.
        return make_pipeline(MinMaxScaler((-1, 1)), powers, Ridge(1e-20, solver="svd"))
    if kind == "mars":
        return MultiOutputRegressor(MARS())
    if kind == "boosting":
        return MultiOutputRegressor(HistGradientBoostingRegressor(random_state=0))
    raise InputError(f'There is no regressor "{kind}". Choose polynomial, mars or boosting.')


def _make_polynomial_features(features: FloatArray, degree: int) -> FloatArray:
    # Legendre polynomials span the same functions as plain powers, with less rounding error.
    return legvander2d(features[:, 0], features[:, 1], [degree, degree])


def leave_one_heart_out(
    runs: pd.DataFrame, regressor: BaseEstimator | None = None, *, normalised: bool = True
) -> pd.Series:
    """Return each diffusivity's mean absolute error on hearts that the regressor has not seen.

    Parameters
    ----------
    runs : DataFrame
        From `simulate_runs` or `read_runs`.
    regressor : estimator, optional
        By default the book's polynomial of degree 3.
    normalised : bool
        Whether each heart's features are scaled by its calibration beats.

    Returns
    -------
    pandas.Series
        The error in mm²/s, by diffusivity.
    """
    table = training_set(runs, normalised=normalised)
    if table["heart"].nunique() < 2:
        raise InputError("Leaving one heart out needs runs of two hearts or more.")
    targets = table[list(PARAMETERS)]
    predicted = cross_val_predict(
        make_regressor() if regressor is None else regressor,
        table[["duration", "axis"]],
        targets,
        groups=pd.factorize(table["heart"])[0],
        cv=LeaveOneGroupOut(),
    )
    return (targets - predicted).abs().mean()


def bin_uncertainty(runs: pd.DataFrame, *, bins: int = 20, normalised: bool = True) -> pd.DataFrame:
    """Return how much the diffusivities vary among beats with similar features.

    The features' ranges are divided into `bins` x `bins` equal cells.

    Parameters
    ----------
    runs : pandas.DataFrame
        From `simulate_runs` or `read_runs`.
    bins : int
        Number of bins along each feature.
    normalised : bool
        Whether each heart's features are scaled by its calibration beats.

    Returns
    -------
    DataFrame
        Standard deviations: over all beats (`total`), and within a cell, as the plain mean over
        cells with two beats or more (`within a bin`) and `weighted by beats`.
    """
    table = training_set(runs, normalised=normalised)
    cells = table.groupby(
        [pd.cut(table[name], bins, labels=False) for name in ("duration", "axis")]
    )
    spread = cells[list(PARAMETERS)].std().dropna()
    if spread.empty:
        raise InputError(f"No two runs share one of {bins} x {bins} bins. Use fewer bins.")
    rows = {
        "total": table[list(PARAMETERS)].std(),
        "within a bin": spread.mean(),
        "weighted by beats": np.average(spread, axis=0, weights=cells.size()[spread.index]),
    }
    return pd.DataFrame(rows).T
