// plotly.js is 5 MB, so the page asks the kernel for it once and no widget's state holds it.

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
