// Reduces each panel whose capability is off to the line that names its option.
export function showCapabilities({ capabilities, stream }) {
  for (const element of document.querySelectorAll("[data-capability]")) {
    element.hidden = !stream; // the capabilities are not known yet
    element.classList.toggle("off", !capabilities[element.dataset.capability]);
  }
}
