// Prepended to the script of each widget that needs the state of the kernel connection.

// Return "connected", "disconnected" (it may recover) or "terminated" (the kernel's state is lost).
function getConnectionState(model) {
  const kernel = model.widget_manager?.kernel;
  if (!kernel?.connectionStatus) return "connected"; // Only JupyterLab and Voila report it.
  if (["dead", "restarting", "autorestarting"].includes(kernel.status)) return "terminated";
  return kernel.connectionStatus === "connected" ? "connected" : "disconnected";
}

// Call `onChange(state)` when the state changes. Return a function that unsubscribes.
function watchConnection(model, onChange) {
  const kernel = model.widget_manager?.kernel;
  const signals = [kernel?.connectionStatusChanged, kernel?.statusChanged].filter((signal) => signal?.connect);
  let state = getConnectionState(model);
  function updateState() {
    if (state === "terminated" || state === getConnectionState(model)) return;
    state = getConnectionState(model);
    onChange(state);
  }
  for (const signal of signals) signal.connect(updateState);
  return () => signals.forEach((signal) => signal.disconnect(updateState));
}
