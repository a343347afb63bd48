// Charts. A view returns empty frames, and they are drawn once they are in the page.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const SERIES_COLOURS = ["#3b76d6", "#d9822b", "#2f9e77", "#a463c9", "#d1537a", "#22a3b8", "#8c8f2f", "#7d8798"];

// Plotly reads a subset of HTML in its labels, links among it.
const chartText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function chart(label, traces, { x, y, ...layout } = {}, linkOf = null) {
  const frame = h("div.chart", { role: "img", "aria-label": label });
  frame.style.height = `${layout.height ?? 340}px`;
  frame.draw = async () => {
    const axis = { gridcolor: colour("line"), linecolor: colour("line"), zerolinecolor: colour("line"), automargin: true };
    await Plotly.newPlot(frame, traces, {
      margin: { l: 10, r: 16, t: 10, b: 10 },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: getComputedStyle(frame).fontFamily, size: 12, color: colour("text") },
      colorway: SERIES_COLOURS,
      hovermode: "x unified",
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") } },
      showlegend: true,
      dragmode: NARROW.matches ? false : "zoom",  // On a phone, a swipe over a chart must scroll the page.
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
      xaxis: { ...axis, type: "date", showgrid: false, ...x },
      yaxis: { ...axis, rangemode: "tozero", fixedrange: true, ...y },
      ...layout,
    }, { displayModeBar: false, responsive: true });
    if (linkOf) frame.on("plotly_click", ({ points }) => { location.hash = linkOf(points[0].customdata); });
  };
  return frame;
}

async function drawCharts(parent) {
  const frames = [...parent.querySelectorAll(".chart")];
  if (frames.length) await loadPlotly();
  await Promise.all(frames.filter((frame) => frame.isConnected).map((frame) => frame.draw()));
}

const hoverOf = (values, format) => ({ text: values.map(format), hovertemplate: "%{text}" });
const moment = (period) => (period.includes("T") ? `${period.slice(0, 10)} ${period.slice(11, 13)}:00` : period);
const along = (periods) => ({ x: periods.map(moment), customdata: periods });
const periodMarker = (period) => ({
  type: "line", x0: moment(period), x1: moment(period), yref: "paper", y0: 0, y1: 1, line: { color: colour("quiet"), width: 1, dash: "dot" },
});

// Left to itself, plotly puts marks between the periods when there are few of them.
function timeAxis(every, periods) {
  const [hoverformat, tickformat, dtick] = {
    hour: ["%a %Y-%m-%d %H:00", "%H:00\n%b %-d", 36e5], day: ["%a %Y-%m-%d", "%b %-d", 864e5],
    week: ["week of %Y-%m-%d", "%b %-d", 7 * 864e5], month: ["%b %Y", "%b\n%Y", "M1"],
    quarter: ["%Y-Q%q", "Q%q\n%Y", "M3"], year: ["%Y", "%Y", "M12"],
  }[every];
  const count = periods.length && (asDate(periods.at(-1)) - asDate(periods[0])) / 864e5 / UNITS[every].days;
  const isShort = periods.length && count < (NARROW.matches ? 6 : 13);
  return { hoverformat, ...(isShort && { tickformat, dtick, tick0: moment(periods[0]) }) };
}

function axisOf(metric) {
  if (metric === "raw_update_share") return { tickformat: ".0%" };
  if (metric.endsWith("_size_bytes")) return { tickformat: "~s", ticksuffix: "B" };
  return metric === "runtime_seconds" ? { ticksuffix: " s" } : {};
}

// Many days are drawn as the peaks of whole weeks, since the weekly ups and downs would blur the line.
function sparkline(values) {
  const known = values.filter((value) => value != null);
  const span = known.length > 60 ? 7 * Math.ceil(known.length / 420) : 1;
  const peaks = known.flatMap((_, i) => (i % span ? [] : Math.max(...known.slice(i, i + span))));
  const low = Math.min(0, ...peaks), range = Math.max(...peaks) - low || 1;
  const points = peaks.map((value, i) => `${(i * 110) / Math.max(peaks.length - 1, 1)},${21 - (19 * (value - low)) / range}`);
  return h("svg.spark", { width: 110, height: 22, "aria-hidden": "true" }, h("polyline", { points: points.join(" ") }));
}
