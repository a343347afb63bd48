// The second view: one metric over time, with its band and its anomalies.

async function workflowView(summary, choices) {
  const topic = topicOf(summary.topics, choices);
  if (!topic) return [nothing("There are no topics yet.")];
  const { name: workflow } = topic.workflows.find((w) => w.name === choices.workflow)
    ?? topic.workflows.find((w) => w.kind === "raw") ?? topic.workflows[0];
  const series = await load(`series/${topic.name}/${workflow}`);
  const keys = Object.keys(series.metrics);
  const metric = keys.includes(choices.metric) ? choices.metric : keys[0];
  const period = choices.period ? periodOf(choices) : periodWith(choices.day, series.days.at(-1));
  const to = (changes) => link("workflow", { topic: topic.name, workflow, metric, period, ...changes });
  const filters = h("div.filters", {},
    chooser("Topic", summary.topics.map((t) => t.name), topic.name, (name) => to({ topic: name, workflow: null })),
    chooser("Workflow", topic.workflows.map((w) => w.name), workflow, (name) => to({ workflow: name })),
    chooser("Metric", keys, metric, (key) => to({ metric: key })),
    chooser("Period", PERIODS, period, (value) => to({ period: value })));
  if (!metric) return [filters, nothing(`${workflow} has not loaded a day yet.`)];
  const start = series.days.findIndex((day) => day >= periodStart(period, series.days.at(-1)));
  const pointsOf = (key) => series.days.slice(start).map((day, i) => {
    const at = (name) => series.metrics[key][name]?.[start + i] ?? null;
    return { day, value: at("value"), expected: at("expected"), low: at("low"), high: at("high"), flagged: at("flagged") };
  });
  const points = pointsOf(metric), format = formatOf(metric);
  const toDay = (day) => link("day", { topic: topic.name, day });
  const anomalies = points.filter((point) => point.flagged).reverse();
  const metricRow = (key) => {
    const values = pointsOf(key), flagged = values.filter((point) => point.flagged).length;
    return [h("a", { href: to({ metric: key }) }, key), formatOf(key)(values.at(-1).value),
      sparkline(values.map((point) => point.value)), flagged > 0 && h("span.badge", {}, sign("warning"), flagged)];
  };
  return [
    filters,
    card(`${metric} of ${topic.name}/${workflow}`, metricChart(metric, points, series.metrics[metric].bounds, choices.day, toDay),
      h("p.quiet", {}, points.some((point) => point.expected != null)
        ? "Each day's band was forecast from the days before it. Click a day to open it."
        : "No band: this metric is not forecast, or has less than a week of history.")),
    h("div.columns", {},
      card("Anomalies", anomalies.length
        ? table(["Day", ">Actual", ">Expected", ">Band"], anomalies.map((p) => [
          h("a", { href: toDay(p.day) }, longDay(p.day)), h("b", {}, format(p.value)), format(p.expected),
          `${format(p.low)} to ${format(p.high)}`]))
        : nothing("None in this period.")),
      card("All metrics", table(["Metric", ">Latest", "Course", "Anomalies"], keys.map(metricRow)))),
  ];
}

// The shortest period, from the usual one up, that shows the day that a link has named.
function periodWith(day, last) {
  return day && last ? PERIODS.slice(1).find(([period]) => day >= periodStart(period, last))[0] : "90";
}

function metricChart(metric, points, bounds, chosenDay, toDay) {
  const format = formatOf(metric);
  const trace = (name, key, among, style) => {
    const y = among.map((point) => point[key]);
    return { name, x: among.map((point) => point.day), y, mode: "lines", ...hoverOf(y, format), ...style };
  };
  const judged = points.filter((point) => point.expected != null);
  const edge = { line: { width: 0 }, legendgroup: "band" };
  const traces = [
    trace("low", "low", judged, { ...edge, showlegend: false, hoverinfo: "skip", hovertemplate: null }),
    trace("band", "high", judged, {
      ...edge, fill: "tonexty", fillcolor: colour("band"), text: judged.map((p) => `${format(p.low)} to ${format(p.high)}`),
    }),
    trace("expected", "expected", judged, { line: { color: colour("quiet"), width: 1, dash: "dot" } }),
    trace("actual", "value", points, {
      mode: points.length > 120 ? "lines" : "lines+markers",
      line: { color: colour("accent"), width: points.length > 120 ? 1.2 : 2 }, marker: { size: 5 },
    }),
    trace("anomaly", "value", points.filter((point) => point.flagged), {
      mode: "markers", hoverinfo: "skip", hovertemplate: null, cliponaxis: false,
      marker: { symbol: "diamond", size: 13, color: colour("failed"), line: { color: colour("card"), width: 1.5 } },
    }),
  ].filter(({ x }) => x.length);
  // A generous bound would flatten the course, so one that is far off starts hidden.
  const top = Math.max(...points.map((point) => Math.abs(point.value)));
  const limits = bounds.map((bound, i) => bound != null && {
    name: `expect ${["min", "max"][i]} ${format(bound)}`, x: [points[0].day, points.at(-1).day], y: [bound, bound],
    mode: "lines", line: { color: colour("late"), width: 1, dash: "dash" }, hoverinfo: "skip",
    visible: Math.abs(bound) > 2 * top ? "legendonly" : true,
  }).filter(Boolean);
  const shapes = points.some((point) => point.day === chosenDay) ? [dayMarker(chosenDay)] : [];
  return chart(`${metric} over time`, [...traces, ...limits], { height: 380, y: axisOf(metric), shapes }, toDay);
}
