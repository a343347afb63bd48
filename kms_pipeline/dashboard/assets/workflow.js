// The second view: one metric over time, with its band and its anomalies.

async function workflowView(summary, choices) {
  const topic = topicNamed(summary.topics, choices.topic);
  if (!topic) return nothingPage("There are no topics yet.");
  const names = topic.workflows.map((w) => w.name), { every } = topic;
  const workflow = named(names, choices.workflow, `The topic ${topic.name} has no workflow`) ?? names.find((name) => name.startsWith("raw/")) ?? names[0];
  const series = await load(`series/${topic.name}/${workflow}`);
  const keys = Object.keys(series.metrics);
  const metric = keys.includes(choices.metric) ? choices.metric : keys[0];
  const period = spanOf(every, choices, series.days.at(-1));
  const to = (changes) => link("workflow", { topic: topic.name, workflow, metric, period, ...changes });
  const sharedWith = (other) => (metric === "runtime_seconds" || metric?.startsWith(`${other.split("/")[0]}_`) ? metric : null);
  const filters = filterBar("Workflow",
    chooser("Topic", summary.topics.map((t) => t.name), topic.name,
      (name) => to({ topic: name, workflow: null, metric: null, period: choices.period })),
    chooser("Workflow", names, workflow, (name) => to({ workflow: name, metric: sharedWith(name) })),
    chooser("Metric", keys, metric, (key) => to({ metric: key })),
    chooser("Period", UNITS[every].spans, period, (value) => to({ period: value })));
  if (!metric) return [filters, nothing(noneSince(every, series) ?? `${workflow} has not loaded a day yet.`)];
  const pointsOf = (key) => pointsWithin(period, series.days, series.metrics[key]);
  const points = pointsOf(metric), format = formatOf(metric);
  const toDay = (day) => link("day", { topic: topic.name, day });
  const anomalies = points.filter((point) => point.flagged).reverse();
  const metricRow = (key) => {
    const values = pointsOf(key), flagged = values.filter((point) => point.flagged).length;
    return [h("a.charted", { href: to({ metric: key }) }, key), formatOf(key)(values.at(-1).value),
      sparkline(values.map((point) => point.value)), flagged > 0 && h("span.badge", {}, sign("warning"), flagged)];
  };
  const { bounds } = series.metrics[metric];
  return [
    filters,
    choices.metric && choices.metric !== metric && nothing(`${workflow} has no metric '${choices.metric}'. This is ${metric}.`),
    card(`${metric} of ${topic.name}/${workflow}`,
      bandChart(metric, points, { every, format, axis: axisOf(metric), bounds, chosen: choices.day, linkOf: toDay }),
      h("p.quiet", {}, points.some((point) => point.expected != null)
        ? `Each band was forecast from the ${every}s before it. Click a point to open that ${every}.`
        : "No band: this metric is not forecast, or its history is too short.")),
    h("div.columns", {},
      card("Anomalies", anomalies.length
        ? table([UNITS[every].name, ">Actual", ">Expected", ">Band"], anomalies.map((p) => [
          h("a", { href: toDay(p.day) }, longName(every, p.day)), h("b", {}, format(p.value)), format(p.expected),
          `${format(p.low)} to ${format(p.high)}`]))
        : nothing("None in this period.")),
      card("All metrics", table(["Metric", ">Latest", "~Course", "Anomalies"], keys.map(metricRow)))),
  ];
}

// A report may cover only days on which a table had no delivery.
const noneSince = (every, { earlier }) => earlier && `None in these days. It last loaded for ${longName(every, earlier)}.`;

function pointsWithin(span, periods, lists) {
  return periods.flatMap((day, i) => {
    const at = (name) => lists[name]?.[i] ?? null;
    const point = { day, value: at("value"), expected: at("expected"), low: at("low"), high: at("high"), flagged: at("flagged") };
    return isWithin(span, periods.at(-1), day) ? point : [];
  });
}

function bandChart(name, points, { every, format, axis, bounds = [], chosen, linkOf }) {
  const trace = (title, key, among, style) => {
    const y = among.map((point) => point[key]);
    return { name: title, ...along(among.map((point) => point.day)), y, mode: "lines", ...hoverOf(y, format), ...style };
  };
  const scored = points.filter((point) => point.expected != null);
  const edge = { line: { width: 0 }, legendgroup: "band" };
  const traces = [
    trace("low", "low", scored, { ...edge, showlegend: false, hoverinfo: "skip", hovertemplate: null }),
    trace("band", "high", scored, {
      ...edge, fill: "tonexty", fillcolor: colour("band"), text: scored.map((p) => `${format(p.low)} to ${format(p.high)}`),
    }),
    trace("expected", "expected", scored, { line: { color: colour("quiet"), width: 1, dash: "dot" } }),
    trace("actual", "value", points, {
      mode: points.length > 120 ? "lines" : "lines+markers",
      line: { color: colour("accent"), width: points.length > 120 ? 1.2 : 2 }, marker: { size: 5 },
    }),
    trace("anomaly", "value", points.filter((point) => point.flagged), {
      mode: "markers", hoverinfo: "skip", hovertemplate: null, cliponaxis: false,
      marker: { symbol: "diamond", size: 13, color: colour("failed"), line: { color: colour("card"), width: 1.5 } },
    }),
  ].filter(({ x }) => x.length);
  // A bound far from the values would flatten their line, so it starts hidden.
  const top = points.reduce((most, point) => Math.max(most, Math.abs(point.value)), 0);
  const limits = bounds.map((bound, i) => bound != null && {
    name: `expect ${["min", "max"][i]} ${format(bound)}`, ...along([points[0].day, points.at(-1).day]), y: [bound, bound],
    mode: "lines", line: { color: colour("late"), width: 1, dash: "dash" }, hoverinfo: "skip",
    visible: Math.abs(bound) > 2 * top ? "legendonly" : true,
  }).filter(Boolean);
  const shapes = points.some((point) => point.day === chosen) ? [periodMarker(chosen)] : [];
  const x = timeAxis(every, points.map((point) => point.day));
  return chart(`${name} over time`, [...traces, ...limits], { height: NARROW.matches ? 300 : 380, x, y: axis, shapes }, linkOf);
}
