// A native slider that reports only what the reader does to it.

function render({ model, el }) {
  const [label, readout, input] = ["span", "output", "input"].map((tag) => document.createElement(tag));
  label.className = "widget-label";
  input.type = "range";
  el.classList.add("pcs-control", "pcs-slider");
  el.append(label, readout, input);

  function show() {
    const [value, stops] = [model.get("value"), model.get("stops")];
    const gaps = stops.map((stop) => Math.abs(stop - value));
    input.max = stops.length - 1;
    input.value = gaps.indexOf(Math.min(...gaps));
    input.style.setProperty("--pcs-filled", `${(100 * input.value) / Math.max(1, input.max)}%`);
    label.textContent = input.ariaLabel = model.get("description");
    input.disabled = value === null;
    readout.textContent = input.ariaValueText =
      value === null ? "…" : Number(value.toPrecision(Number.isInteger(value) ? 15 : 4));
  }
  input.oninput = () => {
    model.set("value", model.get("stops")[input.value]);
    model.save_changes();
  };
  // JupyterLab would take the arrow keys for moving among cells.
  input.onkeydown = (event) => {
    if (event.key.startsWith("Arrow")) event.stopPropagation();
  };
  for (const name of ["value", "stops", "description"]) model.on(`change:${name}`, show);
  show();
}

export default { render };
