// The front end of heartbeat.py.

const POLL_INTERVAL_MS = 1000;
const REPLY_TIMEOUT_MS = 30_000;
const STORAGE_KEY = "qcnb-page-state";
const BANNERS = {
  connected: "",
  disconnected:
    "The connection to qcnb is lost, so nothing can be changed. Wait for it to return, or reload the page. If qcnb was stopped, start it again and open its new address.",
  terminated: "This page's process has ended, so nothing can be changed. Reload the page: all that was saved is still there.",
  unresponsive: "qcnb is not answering, so nothing can be changed. This page continues when it answers.",
};

function render({ model, el }) {
  const banner = el.appendChild(document.createElement("div"));
  Object.assign(banner, { className: "qcnb-offline", role: "alert", hidden: true });
  let requestTime; // Undefined unless a reply is outstanding.
  let isLoaded = false;

  function showState(state) {
    banner.textContent = BANNERS[state];
    banner.hidden = state === "connected";
    for (const sibling of el.parentElement?.children ?? []) sibling.inert = sibling !== el && !banner.hidden;
  }

  function storePageState() {
    if (isLoaded) sessionStorage.setItem(STORAGE_KEY, JSON.stringify(model.get("page_state")));
  }

  function sendRequest() {
    requestTime = Date.now();
    model.send(isLoaded ? {} : { page_state: JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "{}") });
  }

  function pollKernel() {
    // Jupyter's client stops retrying after about two minutes.
    const kernel = model.widget_manager?.kernel;
    if (kernel?.connectionStatus === "disconnected" && !kernel.isDisposed) kernel.reconnect().catch(() => {});
    if (getConnectionState(model) !== "connected") return;
    if (requestTime === undefined) sendRequest();
    else if (isLoaded && Date.now() - requestTime > REPLY_TIMEOUT_MS) showState("unresponsive");
  }

  model.on("msg:custom", () => {
    requestTime = undefined;
    isLoaded = true;
    el.dataset.loaded = "true";
    storePageState();
    showState("connected");
  });
  model.on("change:page_state", storePageState);
  // The banner stays until a reply arrives: the server may be back without this page's kernel.
  const unsubscribe = watchConnection(model, (state) => (state === "connected" ? sendRequest() : showState(state)));
  const timer = setInterval(pollKernel, POLL_INTERVAL_MS);
  sendRequest();
  return () => {
    clearInterval(timer);
    unsubscribe();
  };
}

export default { render };
