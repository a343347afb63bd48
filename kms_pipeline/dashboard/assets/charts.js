// Charts. A view returns empty frames, and they are drawn once they are in the page.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const SERIES_COLOURS = ["#3b76d6", "#d9822b", "#2f9e77", "#a463c9", "#d1537a", "#22a3b8", "#8c8f2f", "#7d8798"];

// Plotly reads a subset of HTML in its labels, links among it.
const chartText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function chart(label, traces, { x, y, ...layout } = {}, onDay = null) {
  const frame = h("div.chart", { role: "img", "aria-label": label });
  frame.style.height = `${layout.height ?? 340}px`;
  frame.draw = async () => {
    const axis = { gridcolor: colour("line"), linecolor: colour("line"), zerolinecolor: colour("line"), automargin: true };
    const days = traces[0]?.x ?? [];
    // Left to itself, plotly marks hours when there are few days.
    const ticks = days.length && days.at(-1) < addDays(days[0], 10) ? { dtick: 864e5, tickformat: "%b %-d" } : {};
    await Plotly.newPlot(frame, traces, {
      margin: { l: 10, r: 16, t: 10, b: 10 },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: getComputedStyle(frame).fontFamily, size: 12, color: colour("text") },
      colorway: SERIES_COLOURS,
      hovermode: "x unified",
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") } },
      showlegend: true,
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
      xaxis: { ...axis, type: "date", showgrid: false, hoverformat: "%a %Y-%m-%d", ...ticks, ...x },
      yaxis: { ...axis, rangemode: "tozero", fixedrange: true, ...y },
      ...layout,
    }, { displayModeBar: false, responsive: true });
    if (onDay) frame.on("plotly_click", ({ points }) => { location.hash = onDay(points[0].x); });
  };
  return frame;
}

async function drawCharts(parent) {
  const frames = [...parent.querySelectorAll(".chart")];
  if (frames.length) await loadPlotly();
  await Promise.all(frames.filter((frame) => frame.isConnected).map((frame) => frame.draw()));
}

const hoverOf = (values, format) => ({ text: values.map(format), hovertemplate: "%{text}" });
const dayMarker = (day) => ({
  type: "line", x0: day, x1: day, yref: "paper", y0: 0, y1: 1, line: { color: colour("quiet"), width: 1, dash: "dot" },
});

function axisOf(metric) {
  if (metric === "raw_update_share") return { tickformat: ".0%" };
  if (metric.endsWith("_size_bytes")) return { tickformat: "~s", ticksuffix: "B" };
  return metric === "runtime_seconds" ? { ticksuffix: " s" } : {};
}

// Many days are drawn as the peaks of whole weeks, since their weekly rhythm would fill the line.
function sparkline(values) {
  const known = values.filter((value) => value != null);
  const span = known.length > 60 ? 7 * Math.ceil(known.length / 420) : 1;
  const peaks = known.flatMap((_, i) => (i % span ? [] : Math.max(...known.slice(i, i + span))));
  const low = Math.min(0, ...peaks), range = Math.max(...peaks) - low || 1;
  const points = peaks.map((value, i) => `${(i * 110) / Math.max(peaks.length - 1, 1)},${21 - (19 * (value - low)) / range}`);
  return h("svg.spark", { width: 110, height: 22, "aria-hidden": "true" }, h("polyline", { points: points.join(" ") }));
}
