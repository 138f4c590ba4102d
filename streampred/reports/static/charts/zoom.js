// Zooming of a time axis by dragging, buttons and keys. `view.state.zoom` is the visible [start, end], if any.

// Returns {domain, setDomain, actions}. The domain stays within `extent` and is at least `minSpan` long.
function createZoom(view, extent, minSpan) {
  function constrainDomain([start, end]) {
    const span = Math.max(end - start, minSpan);
    if (span >= 0.999 * (extent[1] - extent[0])) return undefined;
    const first = clamp((start + end - span) / 2, extent[0], extent[1] - span);
    return [first, first + span];
  }
  view.state.zoom &&= constrainDomain(view.state.zoom);
  const domain = view.state.zoom ?? extent;
  const span = domain[1] - domain[0];

  function setDomain(newDomain) {
    view.state.zoom = constrainDomain(newDomain);
    renderView(view);
  }

  function scaleDomain(factor) {
    const centre = view.state.item ?? (domain[0] + domain[1]) / 2;
    setDomain([centre - (factor * span) / 2, centre + (factor * span) / 2]);
  }

  const shiftDomain = (fraction) => setDomain(domain.map((time) => time + fraction * span));
  const isZoomed = Boolean(view.state.zoom);
  const actions = [
    { name: "Earlier", text: "←", isShown: isZoomed, run: () => shiftDomain(-0.5) },
    { name: "Later", text: "→", isShown: isZoomed, run: () => shiftDomain(0.5) },
    { name: "Reset zoom", text: "Reset", keys: ["0"], isShown: isZoomed, run: () => setDomain(extent) },
    { name: "Zoom out", text: "−", keys: ["-"], isShown: true, run: () => scaleDomain(2) },
    { name: "Zoom in", text: "+", keys: ["+", "="], isShown: true, run: () => scaleDomain(0.5) },
  ];
  return { domain, setDomain, actions: extent[1] - extent[0] > minSpan ? actions : [] };
}

function createZoomButtons({ actions }) {
  return createDiv("zoom", ...actions.filter(({ isShown }) => isShown).map(({ name, text, run }) => {
    const properties = { type: "button", ariaLabel: name, title: name, dataset: { focusKey: name } };
    return createElement("button", { ...properties, onclick: run }, text);
  }));
}

function attachZoom({ setDomain, actions }, area, { picture, x, y }) {
  if (!actions.length) return;
  const [[left, right], [bottom, top]] = [x.range(), y.range()];
  // Touch gestures are left to scroll the page.
  const brush = d3.brushX().extent([[left, top], [right, bottom]]).touchable(false).on("end", ({ selection }) => {
    if (selection) setDomain(selection.map(x.invert));
  });
  d3.select(picture).append("g").attr("class", "brush").call(brush);
  area.addEventListener("dblclick", () => setDomain([-Infinity, Infinity]));
  area.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (!ctrlKey && !metaKey) actions.find(({ keys }) => keys?.includes(key))?.run();
  });
}
