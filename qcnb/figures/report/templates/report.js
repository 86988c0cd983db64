// Each figure is drawn live for the screen, and exported at a fixed size to print and download.

const CSS_DPI = 96, PNG_DPI = 300;

// Exports the figure as it is displayed, without its controls.
function exportFigure(plot, format) {
  const { data, layout } = structuredClone({ data: plot.data, layout: plot.layout });
  if (layout.sliders) {
    layout.sliders = layout.updatemenus = [];
    layout.annotations = layout.annotations.filter(({ name }) => name !== "control");
    layout.images = layout.images.filter(({ visible }) => visible !== false);
  }
  const size = { width: +plot.dataset.width, height: +plot.dataset.height };
  const scale = format === "png" ? PNG_DPI / CSS_DPI : 1;
  return Plotly.toImage({ data, layout }, { format, scale, ...size });
}

function computeCrc32(bytes) {
  let crc = ~0;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return ~crc >>> 0;
}

// Inserts a pHYs chunk after the PNG's 33-byte header, because journals check the stored dpi.
function setPngResolution(uri) {
  const png = Uint8Array.from(atob(uri.split(",")[1]), (character) => character.charCodeAt(0));
  const chunk = new Uint8Array(21), view = new DataView(chunk.buffer);
  view.setUint32(0, 9);
  chunk.set(new TextEncoder().encode("pHYs"), 4);
  for (const offset of [8, 12]) view.setUint32(offset, Math.round(PNG_DPI / 0.0254));
  chunk[16] = 1; // The unit is the metre.
  view.setUint32(17, computeCrc32(chunk.subarray(4, 17)));
  const parts = [png.subarray(0, 33), chunk, png.subarray(33)];
  return URL.createObjectURL(new Blob(parts, { type: "image/png" }));
}

async function renderFigure(figure) {
  const plot = figure.querySelector(".plot"), { data, layout } = figure.source;
  await Plotly.newPlot(plot, data, { ...layout, height: undefined, dragmode: false }, { ...config, displayModeBar: false });
  figure.querySelector(".printed").src = await exportFigure(plot, "svg");
  for (const format of ["svg", "png"]) {
    const link = figure.querySelector(`.download.${format}`);
    link.onclick = async (event) => {
      event.preventDefault();
      const uri = await exportFigure(plot, format);
      const href = format === "png" ? setPngResolution(uri) : uri;
      Object.assign(document.createElement("a"), { href, download: link.download }).click();
    };
  }
}

for (const selector of ["figcaption > span:first-child", ".caption > span"]) {
  document.querySelectorAll(selector).forEach((caption, index) => (caption.dataset.number = index + 1));
}

document.getElementById("copy").onclick = async ({ target }) => {
  const paragraph = document.getElementById("methods-text");
  getSelection().selectAllChildren(paragraph);
  await navigator.clipboard.writeText(paragraph.innerText);
  target.textContent = "Copied";
};

let closedDetails = [];
addEventListener("beforeprint", () => {
  closedDetails = [...document.querySelectorAll("details:not([open])")];
  for (const details of closedDetails) details.open = true;
});
addEventListener("afterprint", () => closedDetails.forEach((details) => (details.open = false)));
for (const details of document.querySelectorAll("details")) {
  details.ontoggle = () => details.open && dispatchEvent(new Event("resize"));
}

Promise.all([...document.querySelectorAll("figure")].map(renderFigure)).then(() => document.body.classList.add("drawn"));
