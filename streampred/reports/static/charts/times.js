// Times in a stream's display zone, or as elapsed time. Charts hold times as seconds.

const DAY_SECONDS = 86400;
const ELAPSED_TICK_STEPS = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200, DAY_SECONDS];
const MONTH_NAMES = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

let pageTimeStyle = {};

function setTimeStyle(style) {
  pageTimeStyle = style ?? {};
}

// Returns {name, title, toSeconds, formatSeconds, createTicks} for the times of `style`.
function createTimeFormat(style) {
  const { zone, relative } = style ?? pageTimeStyle;
  const zoneFormat = getZoneFormat(zone ?? "UTC");
  // Text without an offset is local time. In a repeated hour, it is the first instant that is later than `after`.
  function toSeconds(time, after = -Infinity) {
    if (typeof time === "number") return time;
    if (/[T ].*(Z|[+-]\d\d(:?\d\d)?)$/.test(time)) return Date.parse(time) / 1000;
    const localTime = Date.parse(time.length > 10 ? `${time}Z` : time) / 1000;
    const instants = listInstants(localTime, zoneFormat.getOffset);
    return instants.find((instant) => instant > after) ?? instants[0]
      ?? localTime - zoneFormat.getOffset(localTime - DAY_SECONDS);
  }
  return { toSeconds, ...(relative ? ELAPSED_FORMAT : zoneFormat) };
}

function formatTime(time, style) {
  const { toSeconds, formatSeconds } = createTimeFormat(style);
  return isMissing(time) ? "–" : formatSeconds(toSeconds(time));
}

// Omits the start's zone and the end's date if they are repeated.
function formatPeriod(start, end, style) {
  const { toSeconds, formatSeconds } = createTimeFormat(style);
  const text = `${formatSeconds(toSeconds(start))} to ${formatSeconds(toSeconds(end, toSeconds(start)))}`;
  return text.replace(/^(\d{4}-\d\d-\d\d )(.* to )\1/, "$1$2").replace(/( [A-Z]\S*)( to .*\1)$/, "$2");
}

const getZoneName = () => createTimeFormat().name;

function formatDuration(seconds) {
  const units = [["days", DAY_SECONDS], ["h", 3600], ["min", 60], ["s", 1]];
  const [unit, unitSeconds] = units.find(([, length]) => Math.abs(seconds) >= 2 * length) ?? units.at(-1);
  return `${Math.round(seconds / unitSeconds)} ${unit}`;
}

const toDate = (seconds) => new Date(Math.round(seconds * 1000));

// Returns "HH:MM", with seconds and milliseconds unless they are zero.
const formatTimeOfDay = (seconds) => toDate(seconds).toISOString().slice(-13, -1).replace(/(:00)?\.000$/, "");

function formatElapsedTime(seconds) {
  if (seconds < 0) return `-${formatElapsedTime(-seconds)}`;
  return `${Math.floor(seconds / DAY_SECONDS)} d ${formatTimeOfDay(seconds % DAY_SECONDS)}`;
}

function createElapsedTicks([start, end], count) {
  const minStep = (end - start) / count;
  const step = minStep < 0.5
    ? d3.tickStep(start, end, count)
    : ELAPSED_TICK_STEPS.find((candidate) => candidate >= minStep)
      ?? DAY_SECONDS * Math.max(2, d3.tickStep(0, (end - start) / DAY_SECONDS, count));
  return d3.range(Math.ceil(start / step), Math.floor(end / step) + 1).map((index) => {
    const label = formatElapsedTime(index * step);
    return { value: index * step, label: step < DAY_SECONDS ? label : label.replace(" 00:00", "") };
  });
}

const ELAPSED_FORMAT = {
  name: "elapsed time",
  title: "Elapsed time (days, hours:minutes)",
  formatSeconds: formatElapsedTime,
  createTicks: createElapsedTicks,
};

const zoneFormats = new Map();

function getZoneFormat(zone) {
  if (!zoneFormats.has(zone)) {
    try {
      zoneFormats.set(zone, createZoneFormat(zone));
    } catch {
      zoneFormats.set(zone, createZoneFormat("UTC")); // the browser's time zone database lacks `zone`
    }
  }
  return zoneFormats.get(zone);
}

function createZoneFormat(timeZone) {
  function createNameReader(locale, timeZoneName) {
    const format = new Intl.DateTimeFormat(locale, { timeZone, timeZoneName });
    return (seconds) => format.formatToParts(toDate(seconds)).find(({ type }) => type === "timeZoneName").value;
  }
  const readOffset = createNameReader("en-US", "longOffset");
  // Each locale has abbreviations only for the zones of its own region.
  const abbreviationReaders = ["en-US", "en-GB"].map((locale) => createNameReader(locale, "short"));

  // Formatting is slow, and an offset that is equal at both ends of a day holds throughout it.
  const offsetsByDay = new Map();
  function getOffset(time) {
    const day = Math.floor(time / DAY_SECONDS);
    if (!offsetsByDay.has(day)) offsetsByDay.set(day, [day, day + 1].map((index) => parseOffset(index * DAY_SECONDS)));
    const [first, last] = offsetsByDay.get(day);
    return first === last ? first : parseOffset(time);
  }

  function parseOffset(time) {
    const text = readOffset(time);
    const [hours = 0, minutes = 0, seconds = 0] = text.match(/\d+/g) ?? [];
    return (/[-−]/.test(text) ? -1 : 1) * (3600 * hours + 60 * minutes + Number(seconds));
  }

  function getAbbreviation(time) {
    const names = abbreviationReaders.map((readName) => readName(time));
    return names.find((name) => !/\d/.test(name)) ?? readOffset(time).replace("GMT", "UTC");
  }

  function formatSeconds(time) {
    const localTime = time + getOffset(time);
    return `${toDate(localTime).toISOString().split("T")[0]} ${formatTimeOfDay(localTime)} ${getAbbreviation(time)}`;
  }

  const name = /^[+-]/.test(timeZone) ? `UTC${timeZone}` : timeZone;
  const createTicks = (domain, count) => createZoneTicks(domain, count, getOffset, getAbbreviation);
  return { name, title: `Time (${name})`, formatSeconds, createTicks, getOffset };
}

// Returns the instants of `localTime` in order. A clock change gives it none, or two.
function listInstants(localTime, getOffset) {
  const offsets = new Set([-DAY_SECONDS, DAY_SECONDS].map((shift) => getOffset(localTime + shift)));
  return [...offsets].filter((offset) => getOffset(localTime - offset) === offset).map((offset) => localTime - offset);
}

// Returns ticks at round local times. A tick's `detail` is its date or year, where that changes.
function createZoneTicks([start, end], count, getOffset, getAbbreviation) {
  const interval = d3.utcTickInterval(toDate(start), toDate(end), count) ?? d3.utcMillisecond;
  const [minOffset, maxOffset] = d3.extent([start, end], getOffset);
  const localDates = interval.range(toDate(start + minOffset), toDate(end + maxOffset + 0.001));
  const isHourly = interval.offset(interval.floor(0)) - interval.floor(0) <= 3600_000;
  const ticks = localDates
    .flatMap((date) => listInstants(date / 1000, getOffset).slice(0, isHourly ? 2 : 1).map((value) => ({ value, date })))
    .filter(({ value }) => value >= start && value <= end)
    .sort((a, b) => a.value - b.value);

  const isDaily = ticks.length > 1 && ticks.every(({ date }) => date % (DAY_SECONDS * 1000) === 0);
  const formatDay = (date) => `${date.getUTCDate()} ${MONTH_NAMES[date.getUTCMonth()]}`;
  function formatDetail({ value, date }) {
    if (isDaily) return `${date.getUTCFullYear()}`;
    return `${formatDay(date)} ${minOffset === maxOffset ? date.getUTCFullYear() : getAbbreviation(value)}`;
  }
  return ticks.map((tick, index) => ({
    value: tick.value,
    label: isDaily ? formatDay(tick.date) : formatTimeOfDay(tick.date / 1000),
    detail: index && formatDetail(ticks[index - 1]) === formatDetail(tick) ? "" : formatDetail(tick),
  }));
}
