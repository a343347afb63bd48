// The pieces that views are made of. Text enters the page through `h` alone, and so never as markup.

// The worst first. Each has a sign of its own, so that none is told by colour alone.
const STATES = {
  failed: ["✕", "failed"],
  late: ["◷", "late"],
  blocked: ["⊘", "blocked"],
  running: ["▸", "running"],
  warning: ["!", "loaded, with warnings"],
  not_repeated: ["≠", "not repeated"],
  waiting: ["…", "waiting"],
  stale: ["↻", "stale"],
  due: ["○", "due"],
  ok: ["✓", "loaded"],
  skipped: ["–", "skipped"],
};
const KINDS = {
  failed: "Failed", late: "Late", balance: "Row count", missed: "Not delivered", resent: "Changed delivery",
  waiting: "Awaited", skipped: "Skipped", not_repeated: "Not repeated",
  anomaly: "Anomaly", bound: "Out of bounds", rejects: "Rejects", findings: "Rule", note: "Note",
};
const PERIODS = [["30", "30 days"], ["90", "90 days"], ["365", "1 year"], ["all", "All"]];

function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = ["svg", "polyline"].includes(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) element[key] = value;
    else if (value != null && value !== false) element.setAttribute(key, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return element;
}

const link = (view, choices) =>
  `#${view}?${new URLSearchParams(Object.entries(choices).filter(([, value]) => value != null))}`;
const worst = (states) => Object.keys(STATES).find((state) => states.includes(state));
const sign = (state) => h(`span.sign.${state}`, { "aria-hidden": "true" }, STATES[state][0]);
const badge = (state) => h("span.badge", {}, sign(state), STATES[state][1]);
const nothing = (text) => h("p.nothing", {}, text);
const card = (title, ...content) => h("section.card", {}, title && h("h2", {}, title), content);

const asDate = (day) => new Date(`${day}T00:00:00Z`);
const addDays = (day, days) => new Date(+asDate(day) + days * 864e5).toISOString().slice(0, 10);
const weekday = (day) => asDate(day).toUTCString().slice(0, 3);
const month = (day) => asDate(day).toUTCString().slice(8, 11);
const longDay = (day) => `${weekday(day)} ${day}`;

const SMALL = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const LARGE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 });
const number = (x) => (x == null ? "–" : (Math.abs(x) < 1 ? SMALL : LARGE).format(x));

function bytes(x) {
  if (x == null) return "–";
  const power = Math.min(Math.floor(Math.log10(Math.max(Math.abs(x), 1)) / 3), 4);
  return `${+(x / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function duration(x) {
  if (x == null) return "–";
  return x < 100 ? `${x.toFixed(x < 10 ? 2 : 1)} s` : x < 6000 ? `${(x / 60).toFixed(1)} min` : `${(x / 3600).toFixed(1)} h`;
}

function formatOf(metric) {
  if (metric === "raw_update_share") return (x) => (x == null ? "–" : `${(x * 100).toFixed(1)}%`);
  if (metric.endsWith("_count")) return (x) => number(x == null ? x : Math.round(x));
  return metric.endsWith("_size_bytes") ? bytes : metric === "runtime_seconds" ? duration : number;
}

// A heading that starts with ">" is that of a column of numbers.
function table(headings, rows) {
  const cell = (tag, content, i) => h(headings[i].startsWith(">") ? `${tag}.number` : tag, {}, content);
  return h("div.scroll", {}, h("table.list", {},
    h("thead", {}, h("tr", {}, headings.map((text, i) => cell("th", text.replace(">", ""), i)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map((content, i) => cell("td", content, i)))))));
}

// An option is a text, or a value and its text.
function chooser(label, options, chosen, linkOf) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h("label.chooser", {}, h("span", {}, label),
    h("select", { id: `choose-${label}`, "aria-label": label, onchange: (e) => { location.hash = linkOf(e.target.value); } },
      pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text))));
}

const pager = (text, href) => h("a.button", { href: href || null, "aria-disabled": href ? null : "true" }, text);
const periodOf = (choices) => (PERIODS.some(([value]) => value === choices.period) ? choices.period : "90");
const periodStart = (period, last) => (period === "all" ? "" : addDays(last, 1 - period));

function command({ advice, command: text }) {
  const code = h("code", {}, text);
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(code);
    // Where the browser keeps its clipboard closed, the command is at least selected.
    await navigator.clipboard?.writeText(text).then(() => { target.textContent = "Copied"; }, () => {});
  };
  return h("div.command", {}, h("span", {}, `${advice}:`), code, h("button", { onclick: copy }, "Copy"));
}

function newsBody(item, withCommand = true) {
  const { topic, workflow, metric, day } = item;
  return [
    h("p.text", {}, item.text, " ", metric && h("a", { href: link("workflow", { topic, workflow, metric, day }) }, "Chart")),
    item.blocks && h("p.quiet", {}, `It blocks ${item.blocks}.`),
    withCommand && item.command && command(item),
  ];
}

// One entry for each table, day and kind: a surge shows in stage, raw and refined, and is one event.
function newsList(news, shown) {
  const groups = new Map();
  for (const item of news) {
    const key = [item.topic, item.subtopic, item.day, item.kind].join();
    groups.set(key, [...(groups.get(key) ?? []), item]);
  }
  const entries = [...groups.values()].map((items) => {
    const { topic, subtopic, day, kind, state } = items[0];
    const lead = items.find((item) => item.workflow.startsWith("raw/") && item.metric?.endsWith("_count")) ?? items[0];
    const href = link("day", { topic, day, subtopic });
    return h("li", {}, sign(state),
      h("div.what", {}, h("a", { href }, `${topic}/${subtopic}`), h("span.quiet", {}, `${KINDS[kind]} · ${longDay(day)}`)),
      h("div", {}, newsBody(lead, state !== "warning" || kind === "resent"),
        items.length > 1 && h("a.quiet", { href }, `and ${items.length - 1} more`)));
  });
  const rest = entries.splice(shown);
  return [h("ul.news", {}, entries),
    rest.length > 0 && h("details", {}, h("summary", {}, `${rest.length} more`), h("ul.news", {}, rest))];
}

function rejectsTable({ rows, total, loaded }) {
  const what = `${number(total)} rejected row${total > 1 ? "s" : ""}${loaded ? "" : " of the attempt that failed"}`;
  return h("div.rejects", {}, h("h3", {}, total > rows.length ? `The first ${rows.length} of ${what}` : what),
    table(["File", ">Line", "Column", "Reason", "Record"],
      rows.map(([file, line, column, reason, record]) => [file, line, column, reason, h("code", {}, record)])));
}
