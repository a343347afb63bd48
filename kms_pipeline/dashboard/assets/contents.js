// The fourth view: what one column of a delivery holds, against what it usually holds.

async function contentsView(summary, choices) {
  const { topics, topic, name } = tableOf(summary, choices);
  if (!name) return nothingPage(topic ? `The topic ${topic.name} has no tables.` : "No topic has tables yet.");
  const { every } = topic, columns = topic.profiled[name], line = timelineOf(summary, topic);
  const tableChoosers = [
    chooser("Topic", topics, topic.name, (value) => link("contents", { topic: value })),
    chooser("Table", topic.tables, name, (value) => link("contents", { topic: topic.name, table: value, day: choices.day })),
  ];
  if (!columns.length) return [filterBar("Contents", tableChoosers), nothing(`'anomalies' has turned the profiles of ${name} off.`)];
  named(columns, choices.column, `The table ${name} has no profiled column`);
  const loadColumn = (column) => load(`contents/${topic.name}/${name}/${column}`);
  const { days, earlier } = await loadColumn(choices.column ?? columns.at(-1));
  if (!days.length) return [filterBar("Contents", tableChoosers), nothing(noneSince(every, { earlier }) ?? `No delivery of ${name} has loaded yet.`)];
  const day = days.includes(choices.day) ? choices.day : days.at(-1);
  const findings = (await loadPage(line, day)).topics[topic.name].news
    .filter((item) => item.kind === "contents" && item.subtopic === name && item.day === day);
  const column = choices.column ?? findings[0]?.column ?? columns[0];
  const { statistics } = await loadColumn(column), period = spanOf(every, { ...choices, day }, days.at(-1));
  // What is flagged comes first, then the main measure, and last what has no band.
  const rank = (row) => (/_(size|length|age|rows)$/.test(row.key) ? 0 : row.lists.expected ? 1 : 2);
  const rows = Object.entries(statistics).map(([key, lists]) => ({
    key, label: lists.is_share && column !== "*" ? `share that ${lists.label}` : lists.label, format: lists.is_share ? percent : rounded,
    lists, ...pointsWithin("all", days, lists).find((point) => point.day === day),
  })).sort((a, b) => b.flagged - a.flagged || rank(a) - rank(b));
  const wanted = choices.metric ?? findings.find((item) => item.column === column)?.metric;
  const shown = rows.find((row) => row.key === wanted) ?? rows[0], title = (one) => (one === "*" ? "The whole delivery" : one);
  const to = (changes) => link("contents", { topic: topic.name, table: name, column, day, metric: shown?.key, period, ...changes });
  const comparison = (row) => [
    h("a.charted", { href: to({ metric: row.key }) }, row.label),
    row.flagged ? h("b.badge", { title: "unusual" }, sign("warning"), h("span.unseen", {}, "unusual: "), row.format(row.value)) : row.format(row.value),
    row.format(row.expected), row.expected == null ? "–" : `${row.format(row.low)} to ${row.format(row.high)}`,
  ];
  return [
    filterBar("Contents", tableChoosers,
      chooser("Column", columns.map((one) => [one, title(one)]), column, (value) => to({ column: value, metric: null })),
      periodChooser(every, days, day, (value) => to({ day: value })),
      chooser("Period", UNITS[every].spans, period, (value) => to({ period: value }))),
    choices.day && choices.day !== day && nothing(`There is no profile of ${choices.day} here. This is the newest delivery.`),
    findings.length > 0 && card(`Unusual in ${topic.name}/${name}, ${longName(every, day)}`,
      findings.map((item) => h("div.remark.warning", {}, alertBody(item, [])))),
    ...(shown ? [
      card(`${title(column)}: ${shown.label}`,
        bandChart(shown.label, pointsWithin(period, days, shown.lists), {
          every, format: shown.format, axis: shown.lists.is_share ? { tickformat: "~%" } : {}, chosen: day, linkOf: (one) => to({ day: one }),
        }),
        h("p.quiet", {}, `The band comes from earlier good deliveries. Click a point to compare that ${every}.`)),
      card(`${title(column)}: ${longName(every, day)} against a usual ${every}`,
        table(["Statistic", `>This ${every}`, ">Usual", ">~Usual range"], rows.map(comparison))),
    ] : [nothing(`${title(column)} has no profile yet. Very small deliveries get none.`)]),
  ];
}
