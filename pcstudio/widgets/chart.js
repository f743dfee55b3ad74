// A live plotly chart. plotly.js is 5 MB, so the page asks the kernel for it once and no widget's state holds it.

function library(model) {
  const shared = (globalThis.pcstudioPlotly ??= { asked: -Infinity });
  shared.ready ??= new Promise((resolve) => (shared.resolve = resolve));
  // Asking again after a while covers a kernel that was restarted before it answered.
  if (!shared.loading && performance.now() - shared.asked > 3000) {
    shared.asked = performance.now();
    model.send({ wants: "plotly" });
  }
  return shared.ready;
}

function initialize({ model }) {
  model.on("msg:custom", async (_, [source]) => {
    const shared = globalThis.pcstudioPlotly;
    if (shared.loading) return;
    shared.loading = true;
    const address = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
    await import(address);
    URL.revokeObjectURL(address);
    shared.resolve(globalThis.Plotly);
  });
  library(model); // so that it loads while the kernel builds the rest of the widget
}

function render({ model, el }) {
  const plot = document.createElement("div");
  el.classList.add("pcs-chart");
  el.append(plot);
  const ready = library(model);
  let [Plotly, frame, drawn, listening] = [null, 0, "", false];

  async function draw() {
    Plotly = await ready;
    frame = 0;
    const [width, height] = [el.clientWidth, model.get("height")];
    const state = [width, height, model.get("_json")].join();
    if (!width || state === drawn) return;
    drawn = state;
    const { data, layout } = JSON.parse(model.get("_json"));
    // A constant uirevision keeps the reader's zoom and hidden traces across updates.
    const config = { displayModeBar: false, typesetMath: false, showTips: false };
    await Plotly.react(plot, data, { uirevision: "kept", ...layout, width, height }, config);
    if (listening) return;
    listening = true;
    plot.on("plotly_click", ({ points: [{ curveNumber, pointNumber }] }) => {
      model.send({ trace: curveNumber, point: pointNumber });
    });
  }
  const redraw = () => {
    plot.style.height = `${model.get("height")}px`;
    frame ||= requestAnimationFrame(draw);
  };

  model.on("change:_json", redraw);
  model.on("change:height", redraw);
  const sizes = new ResizeObserver(redraw);
  sizes.observe(el);
  redraw();
  return () => {
    sizes.disconnect();
    cancelAnimationFrame(frame);
    Plotly?.purge(plot);
  };
}

export default { initialize, render };
