// A view is the content of one target element. It is rendered again when its data or its width changes, and keeps
// the focus, the scroll positions and its `state` (such as the zoom) when that happens.

const PRINT_WIDTH = 660; // fits A4 and Letter paper
const HIDDEN_WIDTH = 600;

const views = new WeakMap();
let pressedView = null;

// False once other code has replaced the target's content.
const isDisplayed = (view) => Boolean(view?.content?.[0]?.isConnected);

// Returns the draw function for `render(data, view)`, which returns the view's child elements.
function defineChart(render) {
  return (target, data, onSelect) => {
    if (views.get(target)?.render !== render) {
      views.set(target, { target, render, state: {} });
      target.classList.add("view");
      resizeObserver.observe(target);
    }
    const view = views.get(target);
    const signature = JSON.stringify([data, pageTimeStyle, Boolean(onSelect)]);
    const hasChanged = signature !== view.signature || !isDisplayed(view);
    Object.assign(view, { data, onSelect, signature, timeStyle: data?.time_style ?? pageTimeStyle });
    if (hasChanged) renderView(view);
  };
}

function renderView(view) {
  const { target } = view;
  // Replacing an element under a pressed pointer would cancel the click or the drag.
  view.isStale = view === pressedView;
  if (view.isStale || views.get(target) !== view) return;
  const heading = target.closest("section")?.querySelector("h2, h3");
  view.label = view.data?.label ?? heading?.textContent.trim() ?? "Chart";
  view.width = target.clientWidth || HIDDEN_WIDTH;
  view.afterRender = null;
  view.content = view.render(view.data, view);
  replaceKeepingFocus(target, view.content);
  view.afterRender?.();
}

// Elements are matched by `data-focus-key`. If the focused one is gone, the one at its index takes the focus.
function replaceKeepingFocus(target, children) {
  const listKeyedElements = () => [...target.querySelectorAll("[data-focus-key]")];
  const oldElements = listKeyedElements();
  const focusIndex = oldElements.indexOf(document.activeElement);
  const scrollPositions = oldElements
    .filter((element) => element.scrollTop || element.scrollLeft)
    .map((element) => [element, { top: element.scrollTop, left: element.scrollLeft }]);
  target.replaceChildren(...children);
  const newElements = listKeyedElements();
  const findSuccessor = (old) => newElements.find(({ dataset }) => dataset.focusKey === old.dataset.focusKey);
  for (const [element, position] of scrollPositions) findSuccessor(element)?.scrollTo(position);
  if (focusIndex < 0) return;
  const successor = findSuccessor(oldElements[focusIndex]) ?? newElements[focusIndex] ?? newElements.at(-1);
  if (!successor) target.tabIndex = -1;
  (successor ?? target).focus({ preventScroll: true });
}

// Also discards the view, with its data and state.
function showPlaceholder(target, text) {
  views.delete(target);
  resizeObserver.unobserve(target);
  replaceKeepingFocus(target, [createPlaceholder(text)]);
}

function renderIfResized(target) {
  const view = views.get(target);
  if (isDisplayed(view) && target.clientWidth && target.clientWidth !== view.width) renderView(view);
}

// Rendering changes the target's height, which is an error inside the observer's callback.
const resizeObserver = new ResizeObserver((entries) => {
  requestAnimationFrame(() => entries.forEach(({ target }) => renderIfResized(target)));
});

function releasePressedView() {
  const view = pressedView;
  pressedView = null;
  if (view?.isStale) setTimeout(renderView, 0, view); // after the click event
}

addEventListener("pointerdown", ({ target }) => {
  releasePressedView();
  pressedView = views.get(target.closest?.(".view"));
}, true);
for (const type of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(type, releasePressedView, true);

// No script runs between the layout for paper and printing, so views are rendered at the paper's width beforehand.
addEventListener("beforeprint", () => {
  document.body.classList.add("printing");
  for (const target of document.querySelectorAll(".view")) {
    target.style.width = `${PRINT_WIDTH}px`;
    renderIfResized(target);
    target.style.width = "";
  }
  for (const definitions of document.querySelectorAll(".definitions:not([open])")) {
    definitions.open = true;
    addEventListener("afterprint", () => definitions.removeAttribute("open"), { once: true });
  }
});
addEventListener("afterprint", () => {
  document.body.classList.remove("printing");
  document.querySelectorAll(".view").forEach(renderIfResized);
});
