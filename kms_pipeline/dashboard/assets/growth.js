// The fifth view: runtimes and table sizes, with their growth.

const ROWS_SHOWN = 12;

async function growthView(summary, choices) {
  const period = spanOf("day", choices), names = summary.topics.map((topic) => topic.name);
  const chosen = named(names, choices.topic, "The project has no topic") ?? "";
  const topics = Object.entries((await load(`growth/${period}`)).topics).filter(([name]) => !chosen || name === chosen);
  const to = (changes) => link("growth", { topic: chosen, period, ...changes });
  const filters = filterBar("Runtimes and sizes",
    chooser("Topic", [["", "All"], ...names], chosen, (topic) => to({ topic })),
    chooser("Period", UNITS.day.spans, period, (value) => to({ period: value })));
  if (!topics.length) return [filters, nothing("Nothing has loaded yet.")];
  const lines = (key, metric) => chart(`${metric} by topic`,
    topics.filter(([, topic]) => topic[key].some((value) => value != null)).map(([name, topic]) => ({
      name: chartText(name), x: topic.days, y: topic[key], mode: topic.days.length > 31 ? "lines" : "lines+markers",
      line: { width: 1.6, color: SERIES_COLOURS[names.indexOf(name) % SERIES_COLOURS.length] }, marker: { size: 4 },
      ...hoverOf(topic[key], formatOf(metric)),
    })), { height: 280, x: timeAxis("day", topics.flatMap(([, topic]) => topic.days).sort()), y: axisOf(metric) });
  const rows = topics.flatMap(([topic, { workflows }]) =>
    Object.entries(workflows).map(([workflow, figures]) => ({ topic, workflow, name: `${topic}/${workflow}`, ...figures })));
  const linked = ({ topic, workflow }, metric) =>
    h("a", { href: link("workflow", { topic, workflow, metric, period }) }, `${topic}/${workflow}`);
  const signed = (x, format) => (x == null ? "–" : `${x > 0 ? "+" : ""}${format(x)}`);
  const sizeKey = ({ workflow }) => `${workflow.includes("/") ? workflow.split("/")[0] : "sql"}_size_bytes`;
  const tables = rows.filter((row) => row.bytes != null);
  return [
    filters,
    h("div.columns", {}, card("Runtime a day, all workflows added up", lines("seconds", "runtime_seconds")),
      card("Size of the tables", tables.length ? lines("bytes", "table_size_bytes") : nothing("There are no tables."))),
    card("Workflows", sortable(rows.filter((row) => row.median != null), "median", [
      ["Workflow", "name", (row) => linked(row, "runtime_seconds")],
      [">~Latest", "seconds", (row) => duration(row.seconds)],
      [">Median", "median", (row) => duration(row.median)],
      [">~Longest", "longest", (row) => duration(row.longest)],
      [">Trend", "trend", (row) => signed(row.trend, (x) => `${Math.round(x * 100)}%`)],
      ["~Course", null, (row) => sparkline(row.seconds_line)],
    ]), h("p.quiet", {}, "The trend compares the last week with the first. For longer periods it compares three at each end.")),
    tables.length > 0 && card("Tables", sortable(tables, "bytes", [
      ["Table", "name", (row) => linked(row, sizeKey(row))],
      [">Size", "bytes", (row) => bytes(row.bytes)],
      [">Growth a day", "bytes_a_day", (row) => signed(row.bytes_a_day, bytes)],
      [">Rows", "rows", (row) => number(row.rows)],
      [">Rows a day", "rows_a_day", (row) => signed(row.rows_a_day, (x) => number(+x.toFixed(Math.abs(x) < 10 ? 1 : 0)))],
      ["~Course", null, (row) => sparkline(row.bytes_line)],
    ])),
  ];
}

const sortings = new Map();

// Each column is a heading, the key to sort by, and a function for its cells. Numbers start with the largest.
function sortable(rows, firstKey, columns) {
  const box = h("div"), title = columns[0][0];
  if (!sortings.has(title)) sortings.set(title, { key: firstKey, sign: -1, showsAll: false });
  const state = sortings.get(title);
  const change = (changes, focused) => {
    const left = box.firstChild.scrollLeft;
    Object.assign(state, changes);
    draw();
    box.firstChild.scrollLeft = left;
    box.querySelector(focused).focus({ preventScroll: true });
  };
  const headingOf = (text, i) => {
    const key = columns[i][1], sign = key === state.key ? -state.sign : key === "name" ? 1 : -1;
    return key ? h("button.sort", { "data-key": `sort-${key}`, onclick: () => change({ key, sign }, `[data-key=sort-${key}]`) }, text) : text;
  };
  const compare = ({ [state.key]: a }, { [state.key]: b }) => (a == null) - (b == null) || state.sign * ((a > b) - (a < b));
  const draw = () => {
    const shown = rows.toSorted(compare).slice(0, state.showsAll ? Infinity : ROWS_SHOWN);
    box.replaceChildren(table(columns.map(([text]) => text), shown.map((row) => columns.map(([, , cell]) => cell(row))), headingOf));
    box.querySelector(`[data-key=sort-${state.key}]`).parentElement.ariaSort = state.sign > 0 ? "ascending" : "descending";
    const showAll = () => change({ showsAll: true }, `tbody tr:nth-child(${ROWS_SHOWN + 1}) a`);
    if (shown.length < rows.length) box.append(h("button.button", { onclick: showAll }, `Show all ${rows.length}`));
  };
  draw();
  return box;
}
