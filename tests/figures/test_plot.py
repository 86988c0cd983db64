"""plot.js updates rectangle paths through plotly's private state. This test guards that use."""

import re

import numpy as np
from plotly.offline import get_plotlyjs

from qcnb.figures import Plot, theme

RENDER_AND_UPDATE = """async ([source, layouts]) => {
  window.qcnbPlotly = Promise.resolve(Plotly);
  const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  const state = { _traces: "[]", _images: "[]", _config: {}, _frame: layouts[0] };
  const listeners = {};
  const model = { get: (name) => state[name], on: (event, f) => (listeners[event] = f) };
  const el = document.querySelector("div");
  const waitForFrame = () => new Promise(requestAnimationFrame);
  const getPath = () => el.querySelector(".shape-group path")?.getAttribute("d");
  (await import(url)).default.render({ model, el });
  while (!getPath()) await waitForFrame();
  for (let i = 0; i < 5; i++) await waitForFrame();

  let redrawCount = 0;
  const react = Plotly.react;
  Plotly.react = (...parameters) => (redrawCount++, react(...parameters));
  state._frame = layouts[1];
  listeners["change:_frame"]();
  await waitForFrame();
  const actual = getPath();
  const { width, height } = el.firstChild.layout;
  await Plotly.newPlot(el.firstChild, [], { ...JSON.parse(layouts[1]), width, height });
  return [redrawCount, actual, getPath()];
}"""


def serialize_layout(path):
    figure = theme.make_figure_dict(
        shapes=[{"type": "path", "path": path}],
        xaxis={"range": [-5, 10]},
        yaxis={"range": [10, 0], "scaleanchor": "x"},
    )
    return Plot(figure)._frame


def parse_coordinates(path):
    return [float(value) for value in re.findall(r"[\d.-]+", path)]


def test_direct_path_update_matches_full_redraw(browser):
    layouts = [serialize_layout(path) for path in ("M1,1H2V2H1Z", "M-2.5,3H4V8.25H-2.5Z")]
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.set_content("<div></div>")
        page.add_script_tag(content=get_plotlyjs())
        redraw_count, actual, expected = page.evaluate(RENDER_AND_UPDATE, [str(Plot._esm), layouts])
    assert redraw_count == 0
    np.testing.assert_allclose(parse_coordinates(actual), parse_coordinates(expected), atol=0.1)
