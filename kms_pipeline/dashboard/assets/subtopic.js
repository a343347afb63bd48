// The third view: one table's rows from the delivery to refined, and where they were lost.

// A metric, its name in the chart, and what became of those rows.
const LOSSES = [
  ["stage_duplicate_count", "Identical", "The same row came more than once, and counts once."],
  ["stage_reject_count", "Rejected in stage", "A value did not fit its column, or the row was broken."],
  ["stage_erased_count", "Erased", "Their key, or one that they reference, has been erased."],
  ["raw_filter_count", "Filtered", "The table's filter is not true for them."],
  ["raw_duplicate_count", "Same key", "Another row of the delivery has their key, and was kept."],
  ["raw_reject_count", "Rejected in raw", "They break a rule, name an unknown key or repeat one."],
  ["refined_left_out", "Not derived", "Raw changed them, and refined's query or function did not return them."],
];
const OUTCOMES = [
  ["raw_insert_count", "Inserted"], ["raw_update_count", "Updated"],
  ["raw_unchanged_count", "Unchanged"], ["raw_tombstone_count", "Marked as deleted"],
];

// The topic and the table that the address names, or else the first that there are.
function tableOf(summary, choices) {
  const topics = summary.topics.filter((topic) => topic.tables.length);
  const topic = choices.topic ? topicNamed(summary.topics, choices.topic) : topics[0];
  const name = topic && (named(topic.tables, choices.table, `The topic ${topic.name} has no table`) ?? topic.tables[0]);
  return { topics: topics.map((one) => one.name), topic, name };
}

async function subtopicView(summary, choices) {
  const { topics, topic, name } = tableOf(summary, choices);
  if (!name) return nothingPage(topic ? `The topic ${topic.name} has no tables.` : "No topic has tables yet.");
  const layers = topic.workflows.filter((w) => w.name === `${w.kind}/${name}`), { every } = topic;
  const series = await Promise.all(layers.map((workflow) => load(`series/${topic.name}/${workflow.name}`)));
  const counts = countsByDay(series), staged = series[0].days;
  const day = staged.includes(choices.day) ? choices.day : staged.at(-1);
  const period = spanOf(every, { ...choices, day }, staged.at(-1));
  const days = staged.filter((one) => isWithin(period, staged.at(-1), one));
  const to = (changes) => link("subtopic", { topic: topic.name, table: name, day, period, ...changes });
  const filters = filterBar("Subtopic",
    chooser("Topic", topics, topic.name, (value) => to({ topic: value, table: null, day: null, period: choices.period })),
    chooser("Table", topic.tables, name, (value) => to({ table: value })),
    periodChooser(every, every === "hour" ? days : staged, day, (value) => to({ day: value })),
    chooser("Period", UNITS[every].spans, period, (value) => to({ period: value })));
  if (!day) return [filters, nothing(noneSince(every, series[0]) ?? `No delivery of ${name} has loaded yet.`)];
  const { rejects } = (await loadPage(timelineOf(summary, topic), day)).topics[topic.name];
  const own = rejects.filter((r) => r.day === day && layers.some((workflow) => workflow.name === r.workflow));
  const today = counts.get(day), lost = LOSSES.reduce((sum, [key]) => sum + (today[key] ?? 0), 0);
  const whyMore = topic.refreshed_whole.includes(name)
    ? "With refresh: all, refined derives every row of raw anew, and not only those that raw passed on."
    : "Refined also derives placeholder rows, and rows whose input in another table has changed.";
  return [
    filters,
    choices.day && choices.day !== day && nothing(`No delivery of ${choices.day} is loaded. This is the newest one.`),
    card(`${topic.name}/${name}, ${longName(every, day)}: ${number(today.stage_download_count)} rows read, ${number(lost)} left out`,
      today.stage_download_count > 0 && (NARROW.matches ? flowBars : flowChart)(flowOf(today)),
      h("div.columns", {}, layers.map(({ kind }) => layerCounts(kind, today, whyMore))),
      own.map(rejectsTable)),
    card(`Rows left out, by ${every}`, lossChart(every, days, counts, day, (value) => to({ day: value }))),
  ];
}

function periodChooser(every, periods, chosen, linkOf) {
  const offered = [...new Set([...periods, chosen])].filter(Boolean).sort((a, b) => order(b) - order(a));
  return chooser(UNITS[every].name, offered.map((period) => [period, shortName(every, period)]), chosen, linkOf);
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
    day.passed_on = day.raw_insert_count + day.raw_update_count;
    day.refined_left_out = Math.max(day.passed_on - derived, 0) || 0;
    day.derived_again = Math.max(derived - day.passed_on, 0) || 0;
  }
  return counts;
}

function layerCounts(layer, counts, whyMore) {
  const count = (name) => counts[`${layer}_${name}_count`];
  if (count("insert") == null) return h("div.layer", {}, h("h3", {}, layer), nothing("Not loaded."));
  const line = (style, text, value, why) =>
    h(`div.line.${value ? style : "none"}`, {}, h("span", {}, text, value > 0 && why && h("small", {}, why)), h("b", {}, number(value)));
  const losses = LOSSES.filter(([key]) => key.startsWith(layer) && (key !== "stage_erased_count" || counts[key])).map(([key, text, why]) => line("lost", `− ${text}`, counts[key], why));
  const inTable = [line("kept", "Deleted from the table", count("delete")),
    h("div.line.total", {}, h("span", {}, "Rows in the table"), h("b", {}, `${number(count("before"))} → ${number(count("after"))}`))];
  const lines = {
    stage: () => [line("kept", "Read from the delivery", count("download")), losses, line("total", "Staged", count("insert"))],
    raw: () => [losses, OUTCOMES.map(([key, text]) => line("kept", text, counts[key])), inTable],
    refined: () => [line("kept", "Passed on by raw", counts.passed_on),
      counts.derived_again > 0 && line("kept", "+ Derived again", counts.derived_again, whyMore), losses,
      OUTCOMES.slice(0, 3).map(([key, text]) => line("kept", text, counts[key.replace("raw", "refined")])), inTable],
  };
  return h("div.layer", {}, h("h3", {}, layer), lines[layer]());
}

function flowOf(counts) {
  const nodes = [], links = [];
  const node = (text, value, tone, source) => {
    if (!value) return null;
    nodes.push({ text, value, color: colour(tone) });
    if (source != null) links.push({ source, target: nodes.length - 1, value, color: colour(tone === "late" ? "lost" : "band") });
    return nodes.length - 1;
  };
  const lose = (layer, source) => LOSSES.forEach(([key, text]) => key.startsWith(layer) && node(text, counts[key], "late", source));
  const read = node("Read", counts.stage_download_count, "accent");
  const staged = node("Staged", counts.stage_insert_count, "accent", read);
  lose("stage", read);
  const outcomes = OUTCOMES.map(([key, text]) => node(text, counts[key], key.includes("unchanged") ? "quiet" : "accent", staged));
  lose("raw", staged);
  const changed = OUTCOMES.slice(0, 2).map(([key], i) => [outcomes[i], counts[key]]).filter(([source]) => source != null);
  if (counts.refined_insert_count != null && changed.length) {
    const passed = changed.reduce((sum, [, value]) => sum + value, 0);
    const target = node("Passed to refined", passed, "accent");
    if (counts.refined_left_out) node("Derived", passed - counts.refined_left_out, "accent", target);
    lose("refined", target);
    links.push(...changed.map(([source, value]) => ({ source, target, value, color: colour("band") })));
  }
  return { nodes, links };
}

// A narrow screen has no room for the labels of a flow chart.
function flowBars({ nodes }) {
  const bar = ({ text, value, color }) => h("li", {}, h("span", {}, text), h("b", {}, number(value)),
    h("div.bar", {}, h("i", { style: `width: ${(100 * value) / nodes[0].value}%; background: ${color}` })));
  return h("ul.flow", { "aria-label": "The delivery's rows, from the file to refined" }, nodes.map(bar));
}

function flowChart({ nodes, links }) {
  const labelled = nodes.map(({ text, value, color }) => ({ label: `${text} ${number(value)}`, color }));
  const columns = (rows) => Object.fromEntries(Object.keys(rows[0] ?? {}).map((key) => [key, rows.map((row) => row[key])]));
  return chart("The delivery's rows, from the file to refined", [{
    type: "sankey", arrangement: "fixed", hoverinfo: "skip", textfont: { size: 13, shadow: "none", color: colour("text") },
    node: { ...columns(labelled), align: "left", pad: 22, thickness: 12, line: { width: 0 } }, link: columns(links),
  }], { height: 260, margin: { l: 2, r: 2, t: 12, b: 16 } });
}

function lossChart(every, days, counts, chosenDay, toDay) {
  // Thousands of bars are slow to draw, and too thin to tell apart.
  const style = (color) => (days.length > 120
    ? { stackgroup: "lost", fillcolor: color, line: { color, width: 0, shape: "hvh" } }
    : { type: "bar", width: 0.8 * 864e5 * UNITS[every].days, marker: { color, line: { width: 0 } } });
  const traces = LOSSES.map(([key, name], i) => ({
    name, ...along(days), y: days.map((day) => counts.get(day)[key] ?? 0), ...style(SERIES_COLOURS[i]),
  })).filter(({ y }) => y.some(Boolean));
  if (!traces.length) return nothing("No row was left out in this period.");
  const shapes = days.includes(chosenDay) ? [periodMarker(chosenDay)] : [];
  return chart(`Rows left out, by ${every} and reason`, traces, { x: timeAxis(every, days), barmode: "stack", height: 260, shapes }, toDay);
}
