// The viewer's page: a grid of canvases, legends, and the mouse. Python puts renderer.js before this file.

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children); // strings become text, never markup
  return node;
}

// Bytes from the kernel need not be aligned, so each is copied, once.
const copies = new WeakMap();
function typed(Type, view) {
  if (!view) return null;
  if (!copies.has(view)) copies.set(view, new Type(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength)));
  return copies.get(view);
}

// New colours for one panel come with copies of the others', which need no repainting.
const same = (a, b) =>
  a === b || (ArrayBuffer.isView(a) && a.length === b?.length && a.every((value, at) => value === b[at]));

function legendElement({ title, entries, stops, low, high }) {
  const swatch = (className, background) => {
    const node = element("span", className);
    node.style.background = background;
    return node;
  };
  const parts = entries
    ? entries.map(([name, color]) => element("span", "pcs-entry", swatch("pcs-dot", color), name))
    : [element("span", "pcs-entry", low, swatch("pcs-ramp", `linear-gradient(to right, ${stops})`), high)];
  return element("div", "pcs-legend", ...(title ? [element("b", "", title)] : []), ...parts);
}

// When the wheel last turned outside a viewer: a page scrolling past one should not be caught by it.
if (!globalThis.pcstudioWheel) {
  const wheel = (globalThis.pcstudioWheel = { time: -Infinity });
  addEventListener("wheel", (event) => event.defaultPrevented || (wheel.time = event.timeStamp), { passive: true });
}

function render({ model, el }) {
  const grid = element("div", "pcs-grid");
  const footer = element("div", "pcs-footer");
  el.classList.add("pcs-viewer");
  grid.append(element("span", "pcs-hint", "drag to turn · shift-drag to pan · scroll to zoom · double-click to reset"));
  el.append(grid, footer);
  const cells = [];
  let [frame, moving, settling, retry] = [0, false, 0, 0];

  const cameraOf = (index) => model.get("cameras")[index] ?? model.get("_home");
  const sceneOf = (index) => {
    const { points, faces, dot, tall } = model.get("_geometry")[index];
    return {
      points: typed(Float32Array, points),
      faces: typed(Uint32Array, faces),
      colors: typed(Uint8Array, model.get("_colors")[index]),
      marks: typed(Float32Array, model.get("_marks")[index]),
      tall,
      radius: dot * model.get("point_size"),
    };
  };

  function draw() {
    frame = 0;
    if (!el.isConnected) return;
    cells.forEach((cell, index) => {
      const { canvas } = cell;
      if (!canvas.clientWidth || !canvas.clientHeight) return;
      const [scene, camera] = [sceneOf(index), cameraOf(index)];
      const view = JSON.stringify([camera, canvas.clientWidth, canvas.clientHeight, devicePixelRatio]);
      const state = [...Object.values(scene), view];
      const unchanged = state.every((part, at) => same(part, cell.drawn[at]));
      cell.drawn = state;
      if (unchanged && (moving || !cell.rough)) return;
      const painted = paint(canvas, scene, camera, moving);
      Object.assign(cell, { drawn: painted ? state : [], rough: moving });
      canvas.setAttribute("aria-busy", Boolean(moving));
      cell.node.classList.toggle("pcs-no-webgl", !painted);
      if (!painted) {
        clearTimeout(retry);
        retry = setTimeout(redraw, 500);
      }
    });
  }
  const redraw = () => (frame ||= requestAnimationFrame(draw));

  function move(index, change) {
    const camera = { ...cameraOf(index), ...change };
    model.set("cameras", cells.map((_, at) => (at === index || model.get("linked") ? camera : cameraOf(at))));
    moving = true;
    clearTimeout(settling);
    settling = setTimeout(() => {
      moving = false;
      model.save_changes();
      redraw();
    }, 120);
  }

  function listen(canvas, index) {
    let drag = null;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      drag = { x: event.clientX, y: event.clientY, from: cameraOf(index), pans: event.button > 0 || event.shiftKey };
    };
    canvas.onpointermove = (event) => {
      if (!drag) return;
      const [dx, dy, { from }] = [event.clientX - drag.x, event.clientY - drag.y, drag];
      if (!(drag.moved ||= Math.hypot(dx, dy) > 3)) return;
      if (drag.pans) {
        const { right, up, eye, focal } = lens(from, canvas.clientWidth, canvas.clientHeight, sceneOf(index).tall);
        move(index, { pan: from.pan.map((at, axis) => at + ((dy * up[axis] - dx * right[axis]) * eye) / focal) });
      } else {
        const elevation = Math.max(-90, Math.min(90, from.elevation + 0.4 * dy));
        move(index, { azimuth: from.azimuth - 0.4 * dx, elevation });
      }
    };
    canvas.onpointerup = (event) => {
      if (drag?.moved) model.save_changes();
      else if (drag && event.button === 0) {
        const point = pointAt(canvas, sceneOf(index), cameraOf(index), event.offsetX, event.offsetY);
        if (point >= 0) model.send({ panel: index, point, version: model.get("_version") });
      }
      drag = null;
    };
    canvas.onpointercancel = () => (drag = null);
    canvas.ondblclick = () => move(index, model.get("_home"));
    canvas.onmousedown = canvas.oncontextmenu = (event) => {
      // Keeps JupyterLab from selecting cells on a shift-drag, or opening its menu on a right-drag.
      event.preventDefault();
      event.stopPropagation();
    };
    const zoom = (event) => {
      if (event.timeStamp - globalThis.pcstudioWheel.time < 400) return;
      event.preventDefault();
      const factor = Math.exp(-event.deltaY * (event.deltaMode ? 0.04 : event.ctrlKey ? 0.01 : 0.0015));
      move(index, { zoom: Math.max(0.05, Math.min(2000, cameraOf(index).zoom * factor)) });
    };
    canvas.addEventListener("wheel", zoom, { passive: false });
    canvas.addEventListener("contextrestored", () => {
      cells[index].drawn = [];
      redraw();
    });
  }

  function arrange() {
    const { titles, legends, note, columns, height } = model.get("_page");
    while (cells.length > titles.length) cells.pop().node.remove();
    while (cells.length < titles.length) {
      const [title, canvas] = [element("div", "pcs-title"), element("canvas", "")];
      listen(canvas, cells.length);
      cells.push({ title, canvas, node: grid.appendChild(element("div", "pcs-panel", title, canvas)), drawn: [] });
    }
    grid.style.gridTemplateColumns = `repeat(${columns}, minmax(0, 1fr))`;
    cells.forEach(({ title, canvas }, index) => {
      title.textContent = title.title = titles[index];
      title.hidden = !titles.some(Boolean);
      canvas.style.height = `${height}px`;
      canvas.setAttribute("aria-label", titles[index] || "Point cloud");
    });
    footer.replaceChildren(...legends.map(legendElement), element("span", "pcs-note", note));
    redraw();
  }

  model.on("change:_page", arrange);
  for (const name of ["_geometry", "_colors", "_marks", "cameras", "point_size"]) model.on(`change:${name}`, redraw);
  const sizes = new ResizeObserver(redraw);
  sizes.observe(grid);
  arrange();
  return () => {
    sizes.disconnect();
    clearTimeout(retry);
    cancelAnimationFrame(frame);
  };
}

export default { render };
