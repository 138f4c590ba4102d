// A node-link picture. A group has a colour and a shape, and a new pair has a dashed line.

const MIN_LAYOUT_EXTENT = 150;
const MAX_RING_GROUPS = 7;
const NETWORK_MARGIN = 14;
const MAX_NODE_LABELS = 30;
const MAX_NODE_LABEL_WIDTH = 150;
const RECIPROCAL_EDGE_OFFSET = 4;
const ARROWHEAD_POSITION = 0.65; // along its edge, because arrowheads at a node would cover each other
const MAX_LEGEND_GROUPS = 24;
const POINTER_RADIUS = 9;
const NEW_PAIR_COLOUR = "var(--error)";

function convertPolar(radius, degrees) {
  return { x: radius * Math.cos((degrees * Math.PI) / 180), y: radius * Math.sin((degrees * Math.PI) / 180) };
}

// A few groups form a ring, and more fill a disc. Its area is proportional to the number of nodes.
function getGroupCentre(index, groupCount, nodeCount) {
  const radius = groupCount > 1 ? 14 * Math.sqrt(nodeCount) : 0;
  if (groupCount <= MAX_RING_GROUPS) return convertPolar(radius, (360 * index) / groupCount);
  return convertPolar(1.3 * radius * Math.sqrt((index + 0.5) / groupCount), index * GOLDEN_ANGLE_DEGREES);
}

// Returns {x, y} by node id. The layout is deterministic, and nodes stay near their `previousPositions`.
function computeLayout(nodes, links, groupIndices, previousPositions = new Map()) {
  const ungroupedIndex = (d3.max(groupIndices.values()) ?? -1) + 1;
  const groupCount = ungroupedIndex + nodes.some(({ group }) => isMissing(group));
  const bodies = d3.sort(nodes, ({ id }) => id).map(({ id, group }, index) => {
    const centre = getGroupCentre(groupIndices.get(group) ?? ungroupedIndex, groupCount, nodes.length);
    const offset = convertPolar(30, index * GOLDEN_ANGLE_DEGREES);
    const previous = previousPositions.get(id);
    return { id, centre, previous, ...(previous ?? { x: centre.x + offset.x, y: centre.y + offset.y }) };
  });
  const groups = new Map(nodes.map(({ id, group }) => [id, group]));
  const springs = d3.sort(links, ({ u }) => u, ({ v }) => v).map(({ u, v }) => ({ source: u, target: v }));
  const getStiffness = ({ source, target }) => (groups.get(source.id) === groups.get(target.id) ? 0.15 : 0.02);
  const getInertia = ({ previous }) => (previous ? 1 : 0);
  d3.forceSimulation(bodies)
    .force("links", d3.forceLink(springs).id(({ id }) => id).distance(45).strength(getStiffness))
    .force("repulsion", d3.forceManyBody().strength(-70).distanceMax(120))
    .force("collision", d3.forceCollide(11))
    .force("group x", d3.forceX(({ centre }) => centre.x).strength(0.12))
    .force("group y", d3.forceY(({ centre }) => centre.y).strength(0.12))
    .force("previous x", d3.forceX(({ previous }) => previous?.x ?? 0).strength(getInertia))
    .force("previous y", d3.forceY(({ previous }) => previous?.y ?? 0).strength(getInertia))
    .alphaDecay(0.04)
    .stop()
    .tick(150);
  return new Map(bodies.map(({ id, x, y }) => [id, { x, y }]));
}

// Updates `state.groupIndices` and `state.positions`. A change of weights alone moves no node.
function updateLayout(state, nodes, links) {
  const groups = d3.sort(new Set(nodes.map(({ group }) => group).filter((group) => !isMissing(group))));
  const structure = JSON.stringify([
    nodes.map(({ id, group }) => JSON.stringify([id, group])).sort(),
    links.map(({ u, v }) => JSON.stringify([u, v])).sort(),
  ]);
  if (structure === state.structure) return;
  state.structure = structure;
  state.groupIndices = assignPaletteIndices(groups, state.groupIndices);
  state.positions = computeLayout(nodes, links, state.groupIndices, state.positions);
}

function getGroupStyle(index, area) {
  const symbol = d3.symbol(d3.symbolsFill[(index ?? 0) % d3.symbolsFill.length], area)();
  return { symbol, colour: index === undefined ? NEUTRAL_COLOUR : getPaletteColour(index) };
}

function createNetworkLegend(groupIndices, nodes, links) {
  const groups = d3.sort(groupIndices.keys(), (group) => -nodes.filter((node) => node.group === group).length);
  const entries = d3.sort(groups.slice(0, MAX_LEGEND_GROUPS))
    .map((name) => ({ name, ...getGroupStyle(groupIndices.get(name), 70) }));
  const omittedCount = groups.length - entries.length;
  if (omittedCount) entries.push({ name: `${omittedCount} more groups`, symbol: "" });
  if (groups.length && nodes.some(({ group }) => isMissing(group))) {
    entries.push({ name: "no group", ...getGroupStyle(undefined, 70) });
  }
  entries.push({ name: "recurrent pair", colour: NEUTRAL_COLOUR, mark: "line" });
  if (links.some((link) => link.new)) entries.push({ name: "new pair", colour: NEW_PAIR_COLOUR, mark: "dashed" });
  return createLegend(entries);
}

// Omits the middle of a long name, because ids often share a prefix or a suffix. The tooltip has the whole name.
function shortenLabel(label) {
  const characters = [...label];
  const endLength = Math.floor((characters.length * MAX_NODE_LABEL_WIDTH) / measureText(label) / 2) - 1;
  if (measureText(label) <= MAX_NODE_LABEL_WIDTH || endLength < 1) return label;
  return [...characters.slice(0, endLength), "…", ...characters.slice(-endLength)].join("");
}

// Labels the busiest nodes whose label fits without covering a node or another label.
function createNodeLabels(nodes, width) {
  const boxes = nodes.map(({ x, y }) => ({ left: x - 8, right: x + 8, y }));
  const isFree = ({ left, right, y }) => left >= 0 && right <= width
    && !boxes.some((box) => box.left < right && left < box.right && Math.abs(box.y - y) < 14);
  return d3.sort(nodes, ({ weight }) => -weight).slice(0, MAX_NODE_LABELS).flatMap(({ label, x, y }) => {
    const text = shortenLabel(label);
    const labelWidth = measureText(text);
    const box = [x + 9, x - 9 - labelWidth].map((left) => ({ left, right: left + labelWidth, y })).find(isFree);
    if (!box) return [];
    boxes.push(box);
    return [createSvgElement("text", { class: "node-label", x: box.left, y: y + 4 }, isolateName(text))];
  });
}

function measureDistanceToEdge(pointer, { source, target, offset }) {
  const [x, y] = [pointer[0] - offset.x, pointer[1] - offset.y];
  const [dx, dy] = [target.x - source.x, target.y - source.y];
  const fraction = clamp(((x - source.x) * dx + (y - source.y) * dy) / (dx * dx + dy * dy || 1), 0, 1);
  return Math.hypot(source.x + fraction * dx - x, source.y + fraction * dy - y);
}

// An item is the `key` of a node or an edge. The keyboard moves through the edges.
function createNetworkCursor(view, picture, nodes, edges) {
  const itemsByKey = new Map([...nodes, ...edges].map((item) => [item.key, item]));
  function findNearest(items, measureDistance) {
    const nearest = d3.least(items, measureDistance);
    return nearest && measureDistance(nearest) <= POINTER_RADIUS ? nearest.key : undefined;
  }
  return {
    instructions: `Left and right arrows read pairs.${view.onSelect ? " Enter selects one." : ""}`,
    findItem(event) {
      const pointer = d3.pointer(event, picture);
      return findNearest(nodes, ({ x, y }) => Math.hypot(x - pointer[0], y - pointer[1]))
        ?? findNearest(edges, (edge) => measureDistanceToEdge(pointer, edge));
    },
    moveItem: (item, key) => edges[moveIndex(edges.indexOf(itemsByKey.get(item)), key, edges.length)]?.key,
    showItem(key) {
      const item = itemsByKey.get(key);
      for (const edge of edges) {
        edge.element.classList.toggle("highlighted", [edge, edge.source, edge.target].includes(item));
      }
      return item && { anchor: item.element, title: item.label, rows: item.rows };
    },
    selectItem(key) {
      const item = itemsByKey.get(key);
      const edge = item.link ? item : edges.find(({ source, target }) => source === item || target === item);
      if (edge) view.onSelect(edge.link);
    },
  };
}

function createNetworkNodes({ nodes, links }, { positions, groupIndices }, width, height) {
  function fitAxis(axis, length) {
    const [low, high] = d3.extent(positions.values(), (position) => position[axis]);
    const padding = Math.max(0, MIN_LAYOUT_EXTENT - (high - low)) / 2;
    return d3.scaleLinear([low - padding, high + padding], [NETWORK_MARGIN, length - NETWORK_MARGIN]);
  }
  const [xScale, yScale] = [fitAxis("x", width), fitAxis("y", height)];
  const weights = d3.rollup(links.flatMap((link) => [[link.u, link], [link.v, link]]),
    (entries) => d3.sum(entries, ([, link]) => link.links), ([id]) => id);
  const getArea = d3.scaleLinear([0, d3.max(weights.values()) || 1], [45, 150]);
  return nodes.map(({ id, label, group }) => {
    const [x, y, weight] = [xScale(positions.get(id).x), yScale(positions.get(id).y), weights.get(id) ?? 0];
    const { symbol, colour } = getGroupStyle(groupIndices.get(group), getArea(weight));
    const element = createSvgElement("path", {
      class: "node", d: symbol, transform: `translate(${x},${y})`, style: `color: ${colour}`, "data-label": label ?? id,
    });
    const rows = [["group", group ?? "none"], ["expected links in the picture", formatNumber(weight)]];
    return { id, key: JSON.stringify([id]), label: `${label ?? id}`, group, x, y, weight, element, rows };
  });
}

function createNetworkEdges({ links, directed }, nodes) {
  const nodesById = new Map(nodes.map((node) => [node.id, node]));
  const getWidth = d3.scaleSqrt([0, d3.max(links, (link) => link.links) || 1], [0.6, 4]);
  const getStrength = getWidth.copy().range([0.4, 1]);
  const pairKeys = new Set(links.map(({ u, v }) => JSON.stringify([u, v])));
  return d3.sort(links, (link) => -link.links).map((link) => {
    const [source, target] = [nodesById.get(link.u), nodesById.get(link.v)];
    const angle = (180 / Math.PI) * Math.atan2(target.y - source.y, target.x - source.x);
    const isReciprocal = directed && pairKeys.has(JSON.stringify([link.v, link.u]));
    const offset = convertPolar(isReciprocal ? RECIPROCAL_EDGE_OFFSET : 0, angle + 90);
    const element = createSvgElement("line", {
      class: link.new ? "edge new" : "edge", x1: source.x, y1: source.y, x2: target.x, y2: target.y,
      transform: `translate(${offset.x},${offset.y})`,
      "stroke-width": Math.max(getWidth(link.links), link.new ? 1.2 : 0), style: `--strength: ${getStrength(link.links)}`,
    });
    const label = [source.label, target.label].map(isolateName).join(directed ? " to " : " and ");
    const rows = [["expected links", formatNumber(link.links)], ["pair", link.new ? "new" : "recurrent"]];
    return { key: JSON.stringify([link.u, link.v]), link, source, target, angle, offset, label, element, rows };
  });
}

function createArrowhead({ source, target, angle, offset, link }) {
  const locate = (axis) => source[axis] + ARROWHEAD_POSITION * (target[axis] - source[axis]) + offset[axis];
  const transform = `translate(${locate("x")},${locate("y")}) rotate(${angle})`;
  return createSvgElement("path", { class: link.new ? "arrowhead new" : "arrowhead", d: "M5,0L-5,4V-4Z", transform });
}

const drawNetwork = defineChart((data, view) => {
  if (!data.nodes.length) return [createPlaceholder(data.empty ?? "No links are expected in this window.")];
  const { width, state } = view;
  const height = clamp(0.7 * width, 340, 480);
  updateLayout(state, data.nodes, data.links);
  const nodes = createNetworkNodes(data, state, width, height);
  const edges = createNetworkEdges(data, nodes);
  const picture = createPicture(view.label, width, height);
  picture.append(
    ...edges.map(({ element }) => element),
    ...(data.directed ? edges.map(createArrowhead) : []),
    ...nodes.map(({ element }) => element),
    ...createNodeLabels(nodes, width),
  );
  const listRows = () => edges.map(({ source, target, link }) =>
    [source.label, source.group, target.label, target.group, link.links, link.new ? "new" : "recurrent"]);
  return [
    createNetworkLegend(state.groupIndices, nodes, data.links),
    createCursorArea(view, picture, createNetworkCursor(view, picture, nodes, edges)),
    createDataTable(view, ["u", "group of u", "v", "group of v", "expected links", "pair"], listRows),
  ];
});
