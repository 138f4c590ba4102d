// Number formatting.

const sum = (values) => d3.sum(values);
const isMissing = (value) => value === null || value === undefined;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function formatNumber(value) {
  if (isMissing(value)) return "–";
  const magnitude = Math.abs(value);
  if (magnitude > 0 && magnitude < 0.0005) return formatWith(".2~g", value); // three decimals would read as zero
  const digits = Number.isInteger(value) || magnitude >= 100 ? 0 : magnitude >= 1 ? 2 : 3;
  return formatWith(`,.${digits}f`, value);
}

const formatWith = (specifier, value) => d3.format(specifier)(value).replace("−", "-");
const formatPercent = (value) => (isMissing(value) ? "–" : formatWith(".1%", value));
const getValueFormat = (isPercent) => (isPercent ? formatPercent : formatNumber);

// Returns about `count` ticks of a numeric `scale`, each as {value, label}.
function createNumberTicks(scale, count, isPercent = false) {
  const formatTick = scale.tickFormat(count, isPercent ? "%" : ",f");
  return scale.ticks(count).map((value) => ({ value, label: formatTick(value) }));
}

// Returns a scale whose domain contains `values` and has a positive length.
function createLinearScale(values, tickCount) {
  const [low = 0, high = 0] = d3.extent(values);
  const domain = low === high ? [Math.min(low, 0), Math.max(high, 1)] : [low, high];
  return d3.scaleLinear().domain(domain).nice(tickCount);
}
