// Renders saved widget state without a kernel. Anywidgets run their modules; controls become text.

const getState = (reference) => widgets[reference.replace("IPY_MODEL_", "")];
const appendElement = (parent, tag, properties) =>
  parent.appendChild(Object.assign(document.createElement(tag), properties));

async function renderWidget(reference, parent) {
  const state = getState(reference);
  const kind = state._model_name.replace("Model", "");
  const el = appendElement(parent, "div");
  el.classList.add(...(state._dom_classes ?? []));
  if (kind.endsWith("Box")) el.classList.add("widget-box", `widget-${kind.toLowerCase()}`);
  for (const [name, value] of Object.entries(getState(state.layout))) {
    if (value && !name.startsWith("_")) el.style.setProperty(name.replaceAll("_", "-"), value);
  }

  if (state.children) {
    const visibleChildren = kind === "Tab" || kind === "Stack" ? [state.children[state.selected_index]] : state.children;
    for (const child of visibleChildren) if (child) renderWidget(child, el);
  } else if (state._esm) {
    appendElement(el.parentNode, "style", { textContent: state._css ?? "" });
    const url = URL.createObjectURL(new Blob([state._esm], { type: "text/javascript" }));
    const model = {
      get: (name) => state[name],
      set: (name, value) => (state[name] = value),
      on() {},
      off() {},
      send() {},
      save_changes() {},
    };
    (await import(url)).default.render?.({ model, el });
  } else if (kind === "HTML" || kind === "HTMLMath") {
    appendElement(el, "div", { className: "widget-html-content", innerHTML: state.value });
  } else if (kind === "Label") {
    el.classList.add("widget-label");
    el.textContent = state.value;
  } else if (kind.includes("Slider") || state._options_labels) {
    const value = state._options_labels?.[state.index] ?? +state.value?.toPrecision(4);
    el.style.cssText = el.style.display === "none" ? "display: none" : "";
    el.classList.add("control");
    el.append(`${state.description} `);
    appendElement(el, "b", { textContent: value });
  } else {
    el.remove();
  }
}

window.qcnbPlotly = Promise.resolve(Plotly);
for (const el of document.querySelectorAll("[data-widget]")) renderWidget(el.dataset.widget, el);
for (const el of document.querySelectorAll("[data-figure]")) {
  const { data, layout } = JSON.parse(el.dataset.figure);
  Plotly.newPlot(el, data, layout, config);
}
