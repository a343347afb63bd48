// The fourth view: runtimes and table sizes, with their growth.

const ROWS_SHOWN = 12;

async function growthView(summary, choices) {
  const period = periodOf(choices), names = summary.topics.map((topic) => topic.name);
  const chosen = names.includes(choices.topic) ? choices.topic : "";
  const topics = Object.entries((await load(`growth/${period}`)).topics).filter(([name]) => !chosen || name === chosen);
  const to = (changes) => link("growth", { topic: chosen, period, ...changes });
  const filters = h("div.filters", {},
    chooser("Topic", [["", "All"], ...names], chosen, (topic) => to({ topic })),
    chooser("Period", PERIODS, period, (value) => to({ period: value })));
  if (!topics.length) return [filters, nothing("Nothing has loaded yet.")];
  const lines = (key, metric) => chart(`${metric} by topic`,
    topics.filter(([, topic]) => topic[key].some((value) => value != null)).map(([name, topic]) => ({
      name: chartText(name), x: topic.days, y: topic[key], mode: topic.days.length > 31 ? "lines" : "lines+markers",
      line: { width: 1.6, color: SERIES_COLOURS[names.indexOf(name) % SERIES_COLOURS.length] }, marker: { size: 4 },
      ...hoverOf(topic[key], formatOf(metric)),
    })), { height: 280, y: axisOf(metric) });
  const rows = topics.flatMap(([topic, { workflows }]) =>
    Object.entries(workflows).map(([workflow, figures]) => ({ topic, workflow, ...figures })));
  const named = ({ topic, workflow }, metric) =>
    h("a", { href: link("workflow", { topic, workflow, metric, period }) }, `${topic}/${workflow}`);
  const signed = (x, format) => (x == null ? "–" : `${x > 0 ? "+" : ""}${format(x)}`);
  const sizeKey = ({ workflow }) => `${workflow.includes("/") ? workflow.split("/")[0] : "sql"}_size_bytes`;
  const tables = rows.filter((row) => row.bytes != null).sort((a, b) => b.bytes - a.bytes);
  return [
    filters,
    h("div.columns", {}, card("Runtime a day, all workflows added up", lines("seconds", "runtime_seconds")),
      card("Size of the tables", tables.length ? lines("bytes", "table_size_bytes") : nothing("There are no tables."))),
    card("Workflows, the slowest first", folded(
      ["Workflow", ">Latest", ">Median", ">Longest", ">Last week against first", "Course"],
      rows.sort((a, b) => b.median - a.median).map((row) => [
        named(row, "runtime_seconds"), duration(row.seconds), duration(row.median), duration(row.longest),
        signed(row.trend, (x) => `${Math.round(x * 100)}%`), sparkline(row.seconds_line)]))),
    tables.length > 0 && card("Tables, the largest first", folded(
      ["Table", ">Size", ">Growth a day", ">Rows", ">Rows a day", "Course"],
      tables.map((row) => [
        named(row, sizeKey(row)), bytes(row.bytes), signed(row.bytes_a_day, bytes), number(row.rows),
        signed(row.rows_a_day, (x) => number(+x.toFixed(Math.abs(x) < 10 ? 1 : 0))), sparkline(row.bytes_line)]))),
  ];
}

function folded(headings, rows) {
  const showAll = () => box.replaceChildren(table(headings, rows));
  const box = h("div", {}, table(headings, rows.slice(0, ROWS_SHOWN)),
    rows.length > ROWS_SHOWN && h("button.button", { onclick: showAll }, `Show all ${rows.length}`));
  return box;
}
