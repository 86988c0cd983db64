// The front end of point_editor.py. The kernel owns the points: each edit is sent as a request,
// and is drawn on top of the kernel's points until its receipt arrives.

const TEMPLATE = `
  <div class="qe-stage">
    <svg tabindex="0" role="application" aria-label="Image with landmarks"><image preserveAspectRatio="none" x="-0.5" y="-0.5"/><g/></svg>
    <div class="qe-empty">No image is open.</div>
    <div class="qe-status" role="status"></div>
    <div class="qe-tools">
      <button data-action="undoEdit" title="Undo the last edit (Ctrl+Z)">Undo</button>
      <button data-action="zoomIn" title="Zoom in. The mouse wheel zooms too, and dragging the image pans" aria-label="Zoom in">+</button>
      <button data-action="zoomOut" title="Zoom out" aria-label="Zoom out">−</button>
      <button data-action="fitImage" title="Show the whole image">Fit</button>
      <label title="Raise it to see the airway and the soft profile. Double-click to reset">Brightness<input type="range" name="brightness" min="0.4" max="3" step="0.05" value="1"></label>
      <label title="Double-click to reset">Contrast<input type="range" name="contrast" min="0.4" max="3" step="0.05" value="1"></label>
    </div>
  </div>
  <div class="qe-side">
    <div class="qe-count"></div>
    <div class="qe-names"></div>
    <div class="qe-legend"><span class="qe-placed">placed</span><span class="qe-detected">detected</span></div>
    <div class="qe-prompt" aria-live="polite"><b></b><p></p><small></small></div>
    <button data-action="acceptPoints" title="Enter"></button>
    <button data-action="removePoint" title="Delete or Backspace">Remove the point</button>
  </div>`;
const ARROW_STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEY_ACTIONS = { Enter: "acceptPoints", Delete: "removePoint", Backspace: "removePoint", Escape: "clearSelection" };
const DOUBLE_CLICK_MS = 500;
const DRAG_THRESHOLD_PX = 3;

function createSvgElement(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// Return the text attributes that put the label of `xy` in the quadrant farthest from other points.
function getLabelAttributes(xy, positions, unitsPerPixel) {
  const others = positions.filter((other) => other !== xy);
  const getClearance = ([dx, dy]) =>
    Math.min(...others.map(([x, y]) => Math.hypot(xy[0] + 16 * dx * unitsPerPixel - x, xy[1] + 10 * dy * unitsPerPixel - y)));
  const [[dx, dy]] = [[1, -1], [1, 1], [-1, -1], [-1, 1]].sort((a, b) => getClearance(b) - getClearance(a));
  return { x: 7 * dx, y: dy > 0 ? 14 : -6, "text-anchor": dx < 0 ? "end" : "start" };
}

function render({ model, el }) {
  el.classList.add("qcnb-editor");
  el.innerHTML = TEMPLATE;
  const findElement = (selector) => el.querySelector(selector);
  const svg = findElement("svg");
  const getImage = () => model.get("_image");
  let pendingRequests = [];
  let saveStatus = "";
  let isConnected = getConnectionState(model) === "connected";
  let selectedName, isMoveArmed, undoStack, viewBox, imageSize, isZoomedByUser, gesture, previousClick;

  // Return a Map of name to { xy, source, uncertainty }, with pending edits and any drag applied.
  function getPoints() {
    const [sources, uncertainties] = [model.get("sources"), model.get("uncertainties")];
    const points = new Map(
      Object.entries(model.get("points")).map(([name, xy]) => [name, { xy, source: sources[name] ?? "manual", uncertainty: uncertainties[name] ?? null }]),
    );
    for (const request of pendingRequests.filter(({ image_id }) => image_id === getImage().id)) {
      for (const [name, point] of Object.entries(request.changes ?? {})) point ? points.set(name, point) : points.delete(name);
    }
    if (gesture?.xy) points.set(gesture.name, { xy: gesture.xy, source: "manual" });
    return points;
  }

  function getMissingNames() {
    const points = getPoints();
    return model.get("names").filter((name) => !points.has(name));
  }

  const getUnitsPerPixel = () => Math.max(viewBox.width / svg.clientWidth, viewBox.height / svg.clientHeight);
  const clampToImage = ([x, y]) => [Math.min(Math.max(x, 0), getImage().width - 1), Math.min(Math.max(y, 0), getImage().height - 1)];
  const canAdvance = () => model.get("_can_advance") && Boolean(getImage().uri) && model.get("names").length > 0 && !getMissingNames().length;

  function getImagePosition(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    return [x, y];
  }

  // Not `save_changes`, which delays an update while the kernel is busy: the edit could then
  // arrive after the click that opens the next image.
  function sendRequest(content) {
    if (!isConnected) return;
    const request = { ...content, id: Math.random(), image_id: getImage().id };
    pendingRequests.push(request);
    model.send(request);
  }

  function commitChanges(changes, extraContent = {}) {
    if (!isConnected) return;
    const points = getPoints();
    const inverse = Object.fromEntries(Object.keys(changes).map((name) => [name, points.get(name) ?? null]));
    if (Object.keys(changes).length) undoStack.push({ inverse, selectedName });
    sendRequest({ changes, ...extraContent });
    isMoveArmed = false;
    if (!points.has(selectedName)) selectedName = getMissingNames()[0];
    drawAll();
  }

  const placeSelected = (xy, source = "manual") => commitChanges({ [selectedName]: { xy: clampToImage(xy), source } });

  function selectPoint(name) {
    [selectedName, isMoveArmed] = [name, true];
    drawAll();
  }

  function zoomView(factor, [x, y] = [viewBox.x + viewBox.width / 2, viewBox.y + viewBox.height / 2]) {
    const { width, height } = viewBox;
    isZoomedByUser = true;
    factor = Math.min(Math.max(factor, getImage().width / 40 / width), (1.5 * getImage().width) / width);
    viewBox = { x: x + (viewBox.x - x) * factor, y: y + (viewBox.y - y) * factor, width: width * factor, height: height * factor };
    drawMarkers();
  }

  const actions = {
    undoEdit() {
      if (!undoStack.length || !isConnected) return;
      const entry = undoStack.pop();
      [selectedName, isMoveArmed] = [entry.selectedName, false];
      sendRequest({ changes: entry.inverse });
      drawAll();
    },
    zoomIn: () => zoomView(1 / 1.5),
    zoomOut: () => zoomView(1.5),
    fitImage() {
      isZoomedByUser = false;
      viewBox = { x: -0.5, y: -0.5, width: getImage().width ?? 1, height: getImage().height ?? 1 };
      drawMarkers();
    },
    acceptPoints() {
      const suggestion = model.get("suggested")[selectedName];
      if (canAdvance()) {
        const detected = [...getPoints()].filter(([, point]) => point.source === "detected");
        const changes = Object.fromEntries(detected.map(([name, point]) => [name, { ...point, source: "reviewed" }]));
        if (!pendingRequests.some((request) => request.advance && request.image_id === getImage().id)) commitChanges(changes, { advance: true });
      } else if (suggestion && !getPoints().has(selectedName)) {
        placeSelected(suggestion, "reviewed");
      }
    },
    removePoint() {
      if (getPoints().has(selectedName) && model.get("names").length) commitChanges({ [selectedName]: null });
    },
    clearSelection() {
      [selectedName, isMoveArmed] = [getMissingNames()[0], false];
      drawAll();
    },
  };

  function drawMarkers() {
    if (!svg.clientWidth) return;
    svg.setAttribute("viewBox", `${viewBox.x} ${viewBox.y} ${viewBox.width} ${viewBox.height}`);
    const unitsPerPixel = getUnitsPerPixel();
    const getTransform = ([x, y]) => `translate(${x} ${y}) scale(${unitsPerPixel})`;
    const suggestions = Object.entries(model.get("suggested")).map(([name, xy]) => [name, { xy, source: "suggested" }]);
    const points = new Map(getImage().uri ? [...suggestions, ...getPoints()] : []);
    const positions = [...points.values()].map((point) => point.xy);
    const nodes = [...points].map(([name, { xy, source, uncertainty }]) => {
      const marker = createSvgElement("g", { transform: getTransform(xy), "data-point": name, class: getSourceClass(source) });
      marker.classList.toggle("qe-selected", name === selectedName);
      if (source === "detected" && uncertainty > 0) {
        marker.append(createSvgElement("circle", { r: uncertainty / unitsPerPixel, class: "qe-uncertainty" }));
      }
      const dot = source === "detected" ? createSvgElement("path", { d: "M0-4L4 0L0 4L-4 0Z", class: "qe-dot" }) : createSvgElement("circle", { r: 3.5, class: "qe-dot" });
      marker.append(createSvgElement("circle", { r: 8, class: "qe-handle" }), dot);
      marker.appendChild(createSvgElement("text", getLabelAttributes(xy, positions, unitsPerPixel))).textContent = name;
      return marker;
    });
    const ruler = getRuler();
    nodes.push(createSvgElement("polyline", { points: ruler.join(" "), class: "qe-ruler" }));
    for (const end of ruler) nodes.push(createSvgElement("path", { d: "M-6 0H6M0-6V6", transform: getTransform(end), class: "qe-ruler" }));
    findElement("svg > g").replaceChildren(...nodes);
  }

  const getSourceClass = (source) => (["suggested", "detected"].includes(source) ? `qe-${source}` : "qe-placed");
  const getRuler = () => pendingRequests.findLast((request) => request.ruler)?.ruler ?? model.get("ruler");

  // Return the prompt's title, description and hint.
  function getPrompt(points, detectedCount) {
    if (!getImage().uri) return ["", "", ""];
    if (model.get("measuring")) return ["Set the scale", "Click two marks on the image's ruler.", ""];
    if (selectedName === undefined) {
      const advanceHint = canAdvance() ? "Enter accepts them all." : "";
      return detectedCount
        ? ["Review the points", "Drag any that is wrong: the others adjust. A circle is the expected error.", advanceHint]
        : ["All points are placed", "Drag one to correct it.", advanceHint];
    }
    const hint = !points.has(selectedName)
      ? "Click it on the image. A hollow ring is only a suggestion."
      : `Drag it${isMoveArmed ? ", click its new position," : ""} or use the arrow keys.`;
    return [selectedName, model.get("definitions")[selectedName] ?? "", hint];
  }

  function createNameButton(name, point) {
    const button = document.createElement("button");
    button.textContent = name;
    button.title = model.get("definitions")[name] || name;
    if (point) button.className = getSourceClass(point.source);
    button.classList.toggle("qe-selected", name === selectedName);
    button.onclick = () => {
      selectPoint(name);
      svg.focus({ preventScroll: true });
    };
    return button;
  }

  function drawSidebar() {
    const [names, points] = [model.get("names"), getPoints()];
    const detectedCount = [...points.values()].filter((point) => point.source === "detected").length;
    const placedCount = names.length - getMissingNames().length;
    findElement(".qe-side").hidden = !names.length;
    findElement(".qe-legend").hidden = !detectedCount;
    findElement(".qe-count").textContent = detectedCount ? `${detectedCount} of ${names.length} points to review` : `${placedCount} of ${names.length} points placed`;
    findElement(".qe-names").replaceChildren(...names.map((name) => createNameButton(name, points.get(name))));
    const prompt = getPrompt(points, detectedCount);
    [...findElement(".qe-prompt").children].forEach((node, index) => (node.textContent = prompt[index]));
    findElement(".qe-prompt").hidden = !prompt[0];
    const acceptButton = findElement("[data-action=acceptPoints]");
    acceptButton.textContent = canAdvance() ? model.get("advance_label") : "Accept the suggestion";
    acceptButton.classList.toggle("qe-primary", canAdvance());
    acceptButton.disabled = !canAdvance() && (points.has(selectedName) || !model.get("suggested")[selectedName]);
    findElement("[data-action=undoEdit]").disabled = !undoStack.length;
    findElement("[data-action=removePoint]").disabled = !points.has(selectedName);
  }

  function drawStatus() {
    const hasUnsavedEdit = pendingRequests.some((request) => request.changes);
    let text = model.get("_reports_saving") && hasUnsavedEdit ? "Saving…" : saveStatus;
    if (!isConnected) text = `No connection. ${hasUnsavedEdit ? "The last edit is not saved." : "Editing is disabled."}`;
    const status = findElement(".qe-status");
    status.textContent = text;
    status.classList.toggle("qe-error", !["Saved", "Saving…"].includes(text));
  }

  function drawAll() {
    drawSidebar();
    drawStatus();
    drawMarkers();
  }

  // The landmarks cover only part of a radiograph.
  function zoomToPoints() {
    const positions = [...getPoints().values()].map((point) => point.xy);
    if (!model.get("names").length || positions.length < 4 || positions.length < getMissingNames().length) return;
    const [xs, ys] = [0, 1].map((axis) => positions.map((xy) => xy[axis]));
    const [x, y] = [Math.min(...xs), Math.min(...ys)];
    const [width, height] = [Math.max(...xs) - x, Math.max(...ys) - y];
    const margin = 0.25 * Math.max(width, height);
    isZoomedByUser = false;
    if (margin) viewBox = { x: x - margin, y: y - margin, width: width + 2 * margin, height: height + 2 * margin };
  }

  function openImage() {
    const { uri = "", width = 0, height = 0 } = getImage();
    const hasSameSize = String([width, height]) === String(imageSize);
    imageSize = [width, height];
    for (const [name, value] of Object.entries({ href: uri, width, height })) findElement("image").setAttribute(name, value);
    [undoStack, gesture, previousClick, isMoveArmed, saveStatus] = [[], undefined, undefined, false, ""];
    selectedName = getMissingNames()[0];
    findElement(".qe-empty").hidden = Boolean(uri);
    findElement(".qe-tools").hidden = !uri;
    // Heads lie alike in a cohort's images, so the user's own zoom suits the next one too.
    if (!hasSameSize || !isZoomedByUser) actions.fitImage();
    zoomToPoints();
    drawAll();
  }

  function isSecondClick(event) {
    const previous = previousClick;
    previousClick = event;
    const isRecent = previous && event.timeStamp - previous.timeStamp < DOUBLE_CLICK_MS;
    return isRecent && Math.hypot(event.clientX - previous.clientX, event.clientY - previous.clientY) <= DRAG_THRESHOLD_PX;
  }

  function handleClick(xy, clickedName) {
    if (!getImage().uri || String(clampToImage(xy)) !== String(xy)) return;
    if (model.get("measuring")) {
      sendRequest({ ruler: [...(getRuler().length === 1 ? getRuler() : []), xy] });
      drawMarkers();
    } else if (selectedName !== undefined && !getPoints().has(selectedName)) {
      // Landmarks can be 1 mm apart, so a click on another marker still places the selected one.
      placeSelected(xy);
    } else if (clickedName !== undefined) {
      selectPoint(clickedName);
    } else if (isMoveArmed && model.get("names").length) {
      placeSelected(xy);
    }
  }

  svg.onpointerdown = (event) => {
    if (event.button) return;
    const canDrag = isConnected && !model.get("measuring");
    const name = canDrag ? event.target.closest("[data-point]")?.dataset.point : undefined;
    const origin = getPoints().get(name)?.xy ?? model.get("suggested")[name];
    gesture = { name, origin, start: getImagePosition(event), clientX: event.clientX, clientY: event.clientY };
    svg.setPointerCapture(event.pointerId);
  };
  svg.onpointermove = (event) => {
    if (!gesture) return;
    gesture.isDrag ||= Math.hypot(event.clientX - gesture.clientX, event.clientY - gesture.clientY) > DRAG_THRESHOLD_PX;
    if (!gesture.isDrag) return;
    const [dx, dy] = getImagePosition(event).map((value, axis) => value - gesture.start[axis]);
    if (gesture.name === undefined) {
      viewBox = { ...viewBox, x: viewBox.x - dx, y: viewBox.y - dy };
    } else {
      selectedName = gesture.name;
      gesture.xy = clampToImage([gesture.origin[0] + dx, gesture.origin[1] + dy]);
    }
    drawMarkers();
  };
  svg.onpointerup = svg.onpointercancel = (event) => {
    if (!gesture) return;
    const { isDrag, name, start, xy } = gesture;
    gesture = undefined;
    if (xy) placeSelected(xy);
    else if (!isDrag && event.type === "pointerup" && !isSecondClick(event)) handleClick(start, name);
    drawMarkers();
  };
  svg.addEventListener("wheel", (event) => {
    event.preventDefault();
    if (getImage().uri) zoomView(event.deltaY > 0 ? 1.2 : 1 / 1.2, getImagePosition(event));
  }, { passive: false });
  svg.onkeydown = (event) => {
    const isUndo = event.key === "z" && (event.ctrlKey || event.metaKey);
    const [action, step] = [isUndo ? "undoEdit" : KEY_ACTIONS[event.key], ARROW_STEPS[event.key]];
    const point = getPoints().get(selectedName);
    if (step && point) placeSelected(point.xy.map((value, axis) => value + step[axis] * getUnitsPerPixel()));
    else if (!action) return;
    // A held Enter key must not accept images that nobody has seen.
    else if (isUndo || !event.repeat) actions[action]();
    event.preventDefault();
    event.stopPropagation();
  };
  svg.dataset.lmSuppressShortcuts = "true";
  for (const button of el.querySelectorAll("[data-action]")) {
    button.onclick = () => {
      actions[button.dataset.action]();
      svg.focus({ preventScroll: true });
    };
  }
  const filterInputs = [...el.querySelectorAll("input[type=range]")];
  const applyFilters = () => (findElement("image").style.filter = filterInputs.map(({ name, value }) => `${name}(${value})`).join(" "));
  for (const input of filterInputs) {
    input.oninput = applyFilters;
    input.onpointerup = () => svg.focus({ preventScroll: true });
    input.ondblclick = () => applyFilters((input.value = 1));
  }

  model.on("change:_image", openImage);
  model.on("change:_receipt", () => {
    const { id, error } = model.get("_receipt");
    const index = pendingRequests.findIndex((request) => request.id === id);
    if (index < 0) return;
    const [request] = pendingRequests.splice(index, 1);
    if (error) saveStatus = `Not saved. ${error}`;
    else if (request.changes && model.get("_reports_saving")) saveStatus = "Saved";
    if (error) selectedName = getMissingNames()[0];
    drawAll();
  });
  model.on("change:points", () => {
    // Without a pending request the change came from Python, such as from an uploaded file.
    if (!pendingRequests.length && !gesture) {
      if (!undoStack.length) zoomToPoints();
      [selectedName, isMoveArmed] = [getMissingNames()[0], false];
    }
    drawAll();
  });
  model.on("msg:custom", (message) => message.do === "focus" && svg.focus({ preventScroll: true }));
  model.on("change:names", actions.clearSelection);
  for (const name of ["suggested", "sources", "uncertainties", "ruler", "measuring"]) model.on(`change:${name}`, drawAll);
  const unsubscribe = watchConnection(model, (state) => {
    isConnected = state === "connected";
    // A request or its receipt may have been lost. Requests are idempotent, so send them again.
    if (isConnected) pendingRequests = pendingRequests.map((request) => ({ ...request, id: Math.random() }));
    if (isConnected) pendingRequests.forEach((request) => model.send(request));
    drawAll();
  });
  openImage();
  const resizeObserver = new ResizeObserver(drawMarkers);
  resizeObserver.observe(svg);
  return () => {
    resizeObserver.disconnect();
    unsubscribe();
  };
}

export default { render };
