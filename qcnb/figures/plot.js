// The front end of the Plot widget in plot.py.

async function loadPlotly(model) {
  const library = await model.widget_manager.get_model(
    model.get("_plotly").replace("IPY_MODEL_", ""),
  );
  const url = URL.createObjectURL(new Blob([library.get("source")], { type: "text/javascript" }));
  await import(url);
  URL.revokeObjectURL(url);
  return window.Plotly;
}

// Plotly redraws the whole figure when a shape changes, which is too slow for a slider, and has no
// public call that updates one path. This function sets rectangle paths (M, H, V, Z, on the first
// axes) in the SVG. It is the only user of plotly's private state, and returns false, so that the
// caller redraws, if that state is missing. tests/figures/test_plot.py compares the two results.
function updateRectanglePaths(plot, shapes) {
  const { xaxis, yaxis, shapes: renderedShapes } = plot._fullLayout ?? {};
  const isUsable = (axis) => axis?.l2p && Number.isFinite(axis._offset);
  if (!renderedShapes || !isUsable(xaxis) || !isUsable(yaxis)) return false;
  const toPixels = (_, command, value) => {
    const axis = "MH".includes(command) ? xaxis : yaxis;
    return command + (axis._offset + axis.l2p(Number(value))).toFixed(1);
  };
  for (const [index, { path, xref, yref }] of shapes.entries()) {
    if (path === plot.layout.shapes[index].path) continue;
    const node = plot.querySelector(`.shape-group[data-index="${index}"] path`);
    if (!node || xref || yref || /[^MHVZ\d.,-]/.test(path)) return false;
    plot.layout.shapes[index].path = renderedShapes[index].path = path;
    node.setAttribute("d", path.replace(/([MHV,])([\d.-]+)/g, toPixels));
  }
  plot.emit("plotly_afterplot");
  return true;
}

function render({ model, el }) {
  const plot = el.appendChild(document.createElement("div"));
  el.classList.add("qcnb-plot");
  el.style.minWidth = 0;
  plot.style.overflow = "hidden";
  let Plotly;
  let size = {};
  let rendered = {};

  // A hidden element has width 0. The ResizeObserver calls this again when it becomes visible.
  function drawFigure() {
    if (!Plotly || !size.width || model.get("_frame") === "{}") return;
    const { shapes = [], ...layout } = JSON.parse(model.get("_frame"));
    plot.style.height = el.style.height ? "100%" : `${layout.height ?? 400}px`;
    layout.width ??= Math.floor(size.width);
    layout.height = el.style.height ? Math.floor(size.height) : (layout.height ?? 400);
    const [traces, images] = [model.get("_traces"), model.get("_images")];
    const previous = rendered;
    const layoutKey = JSON.stringify([layout, shapes.map((shape) => ({ ...shape, path: "" }))]);
    rendered = { traces, images, layoutKey };
    const onlyPathsChanged = traces === previous.traces && images === previous.images && layoutKey === previous.layoutKey;
    if (onlyPathsChanged && updateRectanglePaths(plot, shapes)) return;
    Object.assign(layout, { images: JSON.parse(images), shapes });
    Plotly.react(plot, JSON.parse(traces), layout, { ...model.get("_config"), responsive: false });
    if (!previous.layoutKey) plot.on("plotly_click", sendClick);
  }

  function sendClick({ points: [{ x, y, customdata = null }] }) {
    model.set("clicked", { x, y, customdata, time: Date.now() });
    model.save_changes();
  }

  for (const trait of ["_traces", "_frame", "_images"]) {
    model.on(`change:${trait}`, () => queueMicrotask(drawFigure));
  }
  const observer = new ResizeObserver(([entry]) => {
    size = entry.contentRect;
    requestAnimationFrame(drawFigure);
  });
  observer.observe(el);
  (window.qcnbPlotly ??= loadPlotly(model)).then((loaded) => {
    Plotly = loaded;
    drawFigure();
  });
  return () => {
    observer.disconnect();
    Plotly?.purge(plot);
  };
}

export default { render };
