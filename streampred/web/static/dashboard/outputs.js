// The elements that show data: clearing them, and keeping them still while the user reads or clicks.
const listOutputs = () => document.querySelectorAll("[data-output]");

export const clearOutputs = () => listOutputs().forEach(clearElement);

export function clearElement(element) {
  showPlaceholder(element, ""); // releases the chart's data, zoom and layout
  element.replaceChildren();
  element.style.minHeight = "";
}

// A smaller forecast, as at night, would otherwise shrink the panel and move the rest of the page.
export function holdHeight(element) {
  if (!element.querySelector("details[open]")) element.style.minHeight = `${element.offsetHeight}px`;
}

// Held heights apply to one width. A phone's toolbar changes only the window's height.
let windowWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth === windowWidth) return;
  windowWidth = innerWidth;
  for (const element of listOutputs()) element.style.minHeight = "";
});

// A redraw of any panel can move the element under a pressed pointer, which would cancel the click.
let pointerRelease = null;

export const isPointerPressed = () => pointerRelease !== null;

export const waitForPointerRelease = () => pointerRelease?.promise;

function releasePointer() {
  if (pointerRelease) setTimeout(pointerRelease.resolve); // after the click event
  pointerRelease = null;
}

addEventListener("pointerdown", ({ target }) => {
  if (target.closest("#content")) pointerRelease ??= Promise.withResolvers();
}, { capture: true });
for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(type, releasePointer, { capture: true });
}
addEventListener("blur", releasePointer);
