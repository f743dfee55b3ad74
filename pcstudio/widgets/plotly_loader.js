// plotly.js is 5 MB, so the page takes it from the kernel once and no widget's state keeps it.

const shared = (globalThis.pcstudioPlotly ??= { asked: -Infinity });
shared.ready ??= new Promise((resolve) => (shared.resolve = resolve));

async function start(source) {
  if (shared.loading) return;
  shared.loading = true;
  const address = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  await import(address);
  URL.revokeObjectURL(address);
  shared.resolve(globalThis.Plotly);
}

// A page that was opened after the kernel sent plotly has to ask for it.
function library(model) {
  // Asking again after a while covers a kernel that was restarted before it answered.
  if (!shared.loading && performance.now() - shared.asked > 3000) {
    shared.asked = performance.now();
    model.send({ wants: "plotly" });
  }
  return shared.ready;
}

function initialize({ model }) {
  model.on("msg:custom", (_, [source]) => start(source));
  if (!model.get("_script")) return;
  start(model.get("_script"));
  model.set("_script", null);
  model.save_changes();
}
