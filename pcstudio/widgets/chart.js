// A live plotly chart. Python puts plotly_loader.js before this file.

function render({ model, el }) {
  const plot = document.createElement("div");
  el.classList.add("pcs-chart");
  el.append(plot);
  const ready = library(model);
  let [Plotly, frame, calm, drawn, listening] = [null, 0, 0, "", false];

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

  model.on("change:_json", () => {
    clearTimeout(calm);
    if (model.get("delay")) calm = setTimeout(redraw, model.get("delay"));
    else redraw();
  });
  model.on("change:height", redraw);
  const sizes = new ResizeObserver(redraw);
  sizes.observe(el);
  redraw();
  return () => {
    sizes.disconnect();
    clearTimeout(calm);
    cancelAnimationFrame(frame);
    Plotly?.purge(plot);
  };
}

export default { initialize, render };
