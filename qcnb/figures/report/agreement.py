"""The HTML report of the agreement between two tracings."""

from inspect import unwrap

import pandas as pd

from qcnb.figures.agreement import agreement_figure, bland_altman_figure
from qcnb.figures.report.shell import Table, format_signed, write_page
from qcnb.figures.report.tables import format_landmark_name
from qcnb.io.output import PathLike
from qcnb.models import Agreement, format_interval


def write_agreement_report(
    agreement: Agreement, path: PathLike, *, overwrite: bool = False
) -> None:
    """Write `agreement` atomically as one HTML file that works offline.

    Parameters
    ----------
    agreement : Agreement
        The result of `qcnb.measure_agreement`.
    path : str or path-like
        The output file.
    overwrite : bool
        Replace the file if it exists.
    """
    landmarks = agreement.landmarks.drop(columns=["x", "y"]).sort_values(
        "distance", ascending=False
    )
    landmark_rows = [
        (
            format_landmark_name(name, agreement.scheme),
            f"{distance:.1f} ± {sd:.1f}",
            *(format_signed(value, 1) for value in (dx, dy)),
        )
        for name, distance, sd, dx, dy, _ in landmarks.itertuples()
    ]
    measurement_rows = [
        (
            f"{name} ({unit})",
            format_interval(*icc),
            format_signed(bias),
            f"{format_signed(lower)} to {format_signed(upper)}",
        )
        for name, unit, *icc, bias, lower, upper in agreement.measurements.itertuples()
    ]
    landmark_headers = ["Landmark", "Distance", "Offset forward", "Offset down"]
    measurement_headers = ["Measurement", "ICC (95% CI)", "Bias", "Limits of agreement"]
    figures = {"agreement": unwrap(agreement_figure)(agreement)}
    if measurement_rows:
        figures["bland-altman"] = unwrap(bland_altman_figure)(agreement)
    tables = {
        "landmarks": Table(
            landmarks.reset_index(), pd.DataFrame(landmark_rows, columns=landmark_headers)
        ),
        "measurements": Table(
            agreement.measurements.reset_index(),
            pd.DataFrame(measurement_rows, columns=measurement_headers),
        ),
    }
    write_page(
        "agreement.html.j2",
        path,
        overwrite=overwrite,
        figures=figures,
        tables=tables,
        synthetic=agreement.synthetic,
        agreement=agreement,
    )
