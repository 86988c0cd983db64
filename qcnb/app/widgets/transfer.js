// The front end of transfer.py.

// Resolve with the kernel's reply. Reject with the text to show on the button, if any.
function sendRequest(model, request, buffers = []) {
  if (getConnectionState(model) !== "connected") return Promise.reject("No connection");
  const id = Math.random();
  const { promise, resolve, reject } = Promise.withResolvers();
  function handleReply(reply, replyBuffers) {
    if (reply.id !== id) return;
    // The kernel shows its own errors on the page.
    reply.failed ? reject("") : resolve({ ...reply, buffers: replyBuffers });
  }
  model.on("msg:custom", handleReply);
  const unsubscribe = watchConnection(model, () => reject("Interrupted: try again"));
  model.send({ ...request, id }, undefined, buffers);
  return promise.finally(() => {
    model.off("msg:custom", handleReply);
    unsubscribe();
  });
}

async function uploadFiles(model, files, reportProgress) {
  const size = files.reduce((sum, file) => sum + file.size, 0);
  await sendRequest(model, { size });
  let sentSize = 0;
  for (const file of files) {
    let offset = 0;
    do {
      const chunk = await file.slice(offset, (offset += model.get("chunk_size"))).arrayBuffer();
      sentSize += chunk.byteLength;
      await sendRequest(model, { name: file.webkitRelativePath || file.name }, [chunk]);
      reportProgress(sentSize / (size || 1));
    } while (offset < file.size);
  }
  await sendRequest(model, {});
}

async function downloadFile(model, reportProgress) {
  const chunks = [];
  let offset = 0;
  let reply;
  do {
    reply = await sendRequest(model, { offset });
    chunks.push(new Blob(reply.buffers));
    offset += chunks.at(-1).size;
    reportProgress(offset / (reply.size || 1));
  } while (offset < reply.size);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(chunks, { type: "application/octet-stream" }));
  link.download = reply.name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function render({ model, el }) {
  el.classList.add("qcnb-transfer");
  const button = el.appendChild(document.createElement("button"));
  button.className = "jupyter-button widget-button";
  let isBusy = false;

  function drawButton(statusText = "") {
    button.textContent = statusText || model.get("label");
    button.disabled = model.get("disabled") || isBusy;
  }

  async function runTransfer(transfer) {
    isBusy = true;
    drawButton("Working…");
    const failureText = await transfer((fraction) => drawButton(`${Math.round(100 * fraction)}%`)).catch((error) =>
      typeof error === "string" ? error : "The file could not be read",
    );
    isBusy = false;
    drawButton(failureText);
  }

  const mode = model.get("mode");
  if (mode) {
    const input = el.appendChild(document.createElement("input"));
    Object.assign(input, { type: "file", hidden: true, multiple: mode !== "file", webkitdirectory: mode === "directory" });
    input.setAttribute("aria-label", model.get("label"));
    button.onclick = () => input.click();
    input.onchange = async () => {
      if (input.files.length) await runTransfer((reportProgress) => uploadFiles(model, [...input.files], reportProgress));
      input.value = "";
    };
  } else {
    button.onclick = () => runTransfer((reportProgress) => downloadFile(model, reportProgress));
  }
  button.title = model.get("title");
  for (const name of ["disabled", "label"]) model.on(`change:${name}`, () => drawButton());
  drawButton();
}

export default { render };
