// A cursor selects one item of a chart by pointer or keyboard, and shows its values in a tooltip.

const TOOLTIP_GAP = 12;

// Returns the index that `key` moves to in a list of `count` items, or undefined for any other key.
function moveIndex(index, key, count) {
  const pageSize = Math.ceil(count / 10);
  const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -pageSize, PageDown: pageSize, Home: -count, End: count }[key];
  if (step === undefined) return undefined;
  return index < 0 && key !== "End" ? 0 : clamp(index + step, 0, count - 1);
}

// Returns a focusable element around `content`. An item is any value that stays valid across redraws.
//   findItem(event): the item at the pointer, or undefined
//   moveItem(item, key): the item that `key` moves to, or undefined if the key has no meaning
//   showItem(item): highlights the item, and returns {anchor: element, title, rows: [[name, text]]} if it exists
//   selectItem(item), optional: handles a click or Enter
function createCursorArea(view, content, { instructions, findItem, moveItem, showItem, selectItem }) {
  const tooltip = createElement("div", { className: "tooltip", hidden: true });
  const announcement = createElement("div", { className: "visually-hidden", ariaLive: "polite" });
  const area = createElement("div", {
    className: "plot", tabIndex: 0, role: "group", ariaLabel: view.label, ariaRoleDescription: "chart",
    ariaDescription: instructions, dataset: { focusKey: "plot" },
  }, content, tooltip, announcement, createElement("p", { className: "instructions", ariaHidden: true }, instructions));

  function setItem(item) {
    view.state.item = item;
    const description = showItem(item);
    tooltip.hidden = !description;
    area.classList.toggle("selectable", Boolean(description && selectItem && view.onSelect));
    if (description) showTooltip(tooltip, area, description);
  }

  function selectCurrentItem() {
    if (!tooltip.hidden && view.onSelect) selectItem?.(view.state.item);
  }

  function handleKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape") return setItem(undefined);
    if (selectItem && ["Enter", " "].includes(event.key)) {
      event.preventDefault();
      return selectCurrentItem();
    }
    const item = moveItem(view.state.item, event.key);
    if (item === undefined) return;
    event.preventDefault();
    if (area.isConnected) setItem(item); // otherwise the move has redrawn the chart
    announcement.textContent = tooltip.innerText;
  }

  area.addEventListener("pointermove", (event) => setItem(findItem(event)));
  area.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && setItem(undefined));
  area.addEventListener("click", (event) => {
    setItem(findItem(event));
    selectCurrentItem();
  });
  area.addEventListener("keydown", handleKey);
  // A redraw also blurs the area, but then it is no longer in the document.
  area.addEventListener("blur", () => queueMicrotask(() => area.isConnected && setItem(undefined)));
  view.afterRender = () => setItem(view.state.item);
  return area;
}

function showTooltip(tooltip, area, { anchor, title, rows }) {
  const lines = rows.map(([name, text]) => createDiv("", createElement("span", {}, name), createElement("b", {}, text)));
  tooltip.replaceChildren(createElement("strong", {}, title), ...lines);
  tooltip.style.left = "0";
  const [bounds, { left, right, top }] = [area, anchor].map((element) => element.getBoundingClientRect());
  const isInLeftHalf = left + right < bounds.left + bounds.right;
  const x = isInLeftHalf ? right + TOOLTIP_GAP : left - TOOLTIP_GAP - tooltip.offsetWidth;
  tooltip.style.left = `${clamp(x - bounds.left, 0, bounds.width - tooltip.offsetWidth)}px`;
  tooltip.style.top = `${clamp(top - bounds.top, 0, bounds.height - tooltip.offsetHeight)}px`;
}
