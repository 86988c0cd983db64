import plotly.graph_objects as go

from qcnb import cardiac


def test_sliders_redraw_beat(heart):
    panel = cardiac.lessons.activation(heart)
    panel.controls["c_lv"].value = 100
    block = cardiac.simulate(heart, c_lv=100)
    assert f"{block.qrs_ms:.0f} ms" in panel.caption.value
    assert go.Figure(panel.plot.figure).layout.coloraxis.cmax == block.qrs_ms


def test_surfaces_follow_degree(runs):
    panel = cardiac.lessons.surfaces(runs)
    panel.controls["degree"].value = 1
    error = cardiac.leave_one_heart_out(runs, cardiac.make_regressor(degree=1))
    assert f"<b>{error.c_myo:,.0f}</b> for c_myo" in panel.caption.value
    assert len(go.Figure(panel.plot.figure).data) == 9


def test_unreachable_measurement_is_marked(heart):
    panel = cardiac.lessons.estimation(heart, qrs_ms=95, axis_deg=80)
    assert "cannot reach" not in panel.caption.value
    panel.controls["pose"].value = "pose known"
    assert "cannot reach" in panel.caption.value
    assert go.Figure(panel.plot.figure).data[-1].name == "nearest, not a match"
