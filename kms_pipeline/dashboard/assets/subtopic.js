// The third view: one table's rows from the delivery to refined, and where they were lost.

// A metric, its name in the chart, and what became of those rows.
const LOSSES = [
  ["stage_duplicate_count", "Identical", "The same row came more than once, and counts once."],
  ["stage_reject_count", "Rejected in stage", "A value did not fit its column, or the row was broken."],
  ["raw_filter_count", "Filtered", "The table's filter is not true for them."],
  ["raw_duplicate_count", "Same key", "Another row of the delivery has their key, and was kept."],
  ["raw_reject_count", "Rejected in raw", "They break a rule, name an unknown key or repeat one."],
  ["refined_left_out", "Not derived", "Raw changed them, and refined's query or function did not return them."],
];
const FATES = [
  ["raw_insert_count", "Inserted"], ["raw_update_count", "Updated"],
  ["raw_unchanged_count", "Unchanged"], ["raw_tombstone_count", "Marked as deleted"],
];

async function subtopicView(summary, choices) {
  const topics = summary.topics.filter((topic) => topic.tables.length);
  const topic = topicOf(topics, choices);
  if (!topic) return [nothing("No topic has tables yet.")];
  const name = topic.tables.includes(choices.table) ? choices.table : topic.tables[0];
  const layers = topic.workflows.filter((w) => w.name === `${w.kind}/${name}`);
  const series = await Promise.all(layers.map((workflow) => load(`series/${topic.name}/${workflow.name}`)));
  const counts = countsByDay(series), staged = series[0].days;
  const day = staged.includes(choices.day) ? choices.day : staged.at(-1);
  const period = choices.period ? periodOf(choices) : periodWith(day, staged.at(-1));
  const to = (changes) => link("subtopic", { topic: topic.name, table: name, day, period, ...changes });
  const filters = h("div.filters", {},
    chooser("Topic", topics.map((t) => t.name), topic.name, (value) => to({ topic: value, table: null, day: null })),
    chooser("Table", topic.tables, name, (value) => to({ table: value })),
    chooser("Day", staged.toReversed(), day, (value) => to({ day: value })),
    chooser("Period", PERIODS, period, (value) => to({ period: value })));
  if (!day) return [filters, nothing(`No delivery of ${name} has loaded yet.`)];
  const { rejects } = (await load(`days/${pageOf(summary, day)}`)).topics[topic.name];
  const own = rejects.filter((r) => r.day === day && layers.some((workflow) => workflow.name === r.workflow));
  const today = counts.get(day), days = staged.filter((d) => d >= periodStart(period, staged.at(-1)));
  const lost = LOSSES.reduce((sum, [key]) => sum + (today[key] ?? 0), 0);
  return [
    filters,
    choices.day && choices.day !== day && nothing(`No delivery of ${choices.day} is loaded. This is the newest one.`),
    card(`${topic.name}/${name} on ${longDay(day)}: ${number(today.stage_download_count)} rows read, ${number(lost)} left out`,
      today.stage_download_count > 0 && flowChart(today),
      h("div.columns", {}, layers.map(({ kind }) => ledger(kind, today))),
      own.map(rejectsTable)),
    card("Rows left out, by day", lossChart(days, counts, day, (value) => to({ day: value }))),
  ];
}

function countsByDay(series) {
  const counts = new Map();
  for (const { days, metrics } of series) {
    days.forEach((day, i) => {
      const own = Object.entries(metrics).map(([key, { value }]) => [key, value[i]]);
      counts.set(day, { ...counts.get(day), ...Object.fromEntries(own) });
    });
  }
  for (const day of counts.values()) {
    const derived = day.refined_insert_count + day.refined_update_count + day.refined_unchanged_count;
    day.refined_left_out = Math.max(day.raw_insert_count + day.raw_update_count - derived, 0) || 0;
  }
  return counts;
}

function ledger(layer, counts) {
  const count = (name) => counts[`${layer}_${name}_count`];
  if (count("insert") == null) return h("div.ledger", {}, h("h3", {}, layer), nothing("Not loaded."));
  const line = (style, text, value, why) =>
    h(`div.line.${value ? style : "none"}`, {}, h("span", {}, text, value > 0 && why && h("small", {}, why)), h("b", {}, number(value)));
  const losses = LOSSES.filter(([key]) => key.startsWith(layer)).map(([key, text, why]) => line("lost", `− ${text}`, counts[key], why));
  const inTable = [line("kept", "Deleted from the table", count("delete")),
    h("div.line.total", {}, h("span", {}, "Rows in the table"), h("b", {}, `${number(count("before"))} → ${number(count("after"))}`))];
  const lines = {
    stage: () => [line("kept", "Read from the delivery", count("download")), losses, line("total", "Staged", count("insert"))],
    raw: () => [losses, FATES.map(([key, text]) => line("kept", text, counts[key])), inTable],
    refined: () => [losses, FATES.slice(0, 3).map(([key, text]) => line("kept", text, counts[key.replace("raw", "refined")])), inTable],
  };
  return h("div.ledger", {}, h("h3", {}, layer), lines[layer]());
}

function flowChart(counts) {
  const nodes = [], links = [];
  const node = (text, value, tone, source) => {
    if (!value) return null;
    nodes.push({ label: `${text} ${number(value)}`, color: colour(tone) });
    if (source != null) links.push({ source, target: nodes.length - 1, value, color: colour(tone === "late" ? "lost" : "band") });
    return nodes.length - 1;
  };
  const lose = (layer, source) => LOSSES.forEach(([key, text]) => key.startsWith(layer) && node(text, counts[key], "late", source));
  const read = node("Read", counts.stage_download_count, "accent");
  const staged = node("Staged", counts.stage_insert_count, "accent", read);
  lose("stage", read);
  const fates = FATES.map(([key, text]) => node(text, counts[key], key.includes("unchanged") ? "quiet" : "accent", staged));
  lose("raw", staged);
  const changed = FATES.slice(0, 2).map(([key], i) => [fates[i], counts[key]]).filter(([source]) => source != null);
  if (counts.refined_insert_count != null && changed.length) {
    const passed = changed.reduce((sum, [, value]) => sum + value, 0);
    const target = node("Passed to refined", passed, "accent");
    if (counts.refined_left_out) node("Derived", passed - counts.refined_left_out, "accent", target);
    lose("refined", target);
    links.push(...changed.map(([source, value]) => ({ source, target, value, color: colour("band") })));
  }
  const columns = (rows) => Object.fromEntries(Object.keys(rows[0] ?? {}).map((key) => [key, rows.map((row) => row[key])]));
  return chart("The day's rows, from the delivery to refined", [{
    type: "sankey", arrangement: "fixed", hoverinfo: "skip", textfont: { size: 13, shadow: "none", color: colour("text") },
    node: { ...columns(nodes), align: "left", pad: 22, thickness: 12, line: { width: 0 } }, link: columns(links),
  }], { height: 260, margin: { l: 2, r: 2, t: 12, b: 16 } });
}

function lossChart(days, counts, chosenDay, toDay) {
  // Thousands of bars are slow to draw, and too thin to tell apart.
  const look = (color) => (days.length > 120
    ? { stackgroup: "lost", fillcolor: color, line: { color, width: 0, shape: "hvh" } }
    : { type: "bar", width: 0.8 * 864e5, marker: { color, line: { width: 0 } } });
  const traces = LOSSES.map(([key, name], i) => ({
    name, x: days, y: days.map((day) => counts.get(day)[key] ?? 0), ...look(SERIES_COLOURS[i]),
  })).filter(({ y }) => y.some(Boolean));
  if (!traces.length) return nothing("No row was left out in this period.");
  const shapes = days.includes(chosenDay) ? [dayMarker(chosenDay)] : [];
  return chart("Rows left out, by day and reason", traces, { barmode: "stack", height: 260, shapes }, toDay);
}
