"""`qcnb ecg`: from a 12-lead ECG to an estimate of the heart's diffusivities."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qcnb.cli.outputs import print_note


def ecg(
    record: Annotated[
        Path, Argument(help="A WFDB record, or a CSV or xlsx table with a column for each lead.")
    ],
    sampling_hz: Annotated[
        float | None, Option(help="The sampling rate of a table that has no time column.")
    ] = None,
    heart: Annotated[int, Option(min=0, help="The seed of the synthetic heart to fit.")] = 0,
    rotation: Annotated[
        float | None, Option(help="That heart's frontal rotation in degrees. By default, fitted.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Estimate cardiac diffusivities from a 12-lead ECG's QRS duration and axis."""
    from qcnb import cardiac

    measured = cardiac.measure_ecg(record, sampling_hz=sampling_hz)
    features = {"qrs_ms": measured.qrs_ms, "axis_deg": measured.axis_deg}
    estimate = cardiac.estimate_diffusivity(
        cardiac.make_heart(seed=heart), rotation_deg=rotation, **features
    )
    caution = (
        "The heart is synthetic, not this patient's. "
        "This is a research and teaching tool, not a medical device."
    )
    print_note(*measured.notes, caution)
    if as_json:
        names = ("c_myo", "c_lv", "c_rv", "rotation_deg", "ranges", "reached", "verdict")
        found = {name: getattr(estimate, name) for name in names}
        print(json.dumps({**features, "beats": measured.beats, **found}, indent=2))
    else:
        print(
            f"QRS duration {measured.qrs_ms:.0f} ms and axis {round(measured.axis_deg)}°, "
            f"from the median of {measured.beats} beats.\n\n{estimate}"
        )
