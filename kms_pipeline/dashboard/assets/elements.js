// The pieces that views are made of. All text enters the page through `h`, which never reads it as markup.

// The worst first. Each has a sign of its own, so that none is shown by colour alone.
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
const NARROW = matchMedia("(max-width: 860px)");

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

const nothingPage = (text) => [h("h1.nothing", {}, text)];
const filterBar = (title, ...choosers) => h("div.filters", {}, h("h1.unseen", {}, title), choosers);

// An address that names what the project no longer has. Showing something else in its place would mislead.
class Gone extends Error {}

function named(names, name, lacking) {
  if (name && !names.includes(name)) throw new Gone(`${lacking} '${name}'. It may have been renamed or removed.`);
  return name || null;
}

function topicNamed(topics, name) {
  named(topics.map((topic) => topic.name), name, "The project has no topic");
  return topics.find((topic) => topic.name === name) ?? topics[0];
}

const SMALL = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const LARGE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 });
const number = (x) => (x == null ? "–" : (Math.abs(x) < 1 ? SMALL : LARGE).format(x));

const rounded = (x) => (x == null ? "–" : Math.abs(x) < 100 ? SMALL.format(x) : number(Math.round(x)));
const percent = (x) => (x == null ? "–" : `${+(x * 100).toFixed(1)}%`);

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
  if (metric === "raw_update_share") return percent;
  if (metric.endsWith("_count")) return (x) => number(x == null ? x : Math.round(x));
  return metric.endsWith("_size_bytes") ? bytes : metric === "runtime_seconds" ? duration : number;
}

// A heading that starts with ">" is that of a column of numbers. One with "~" is left out on a narrow screen.
function table(headings, rows, headingOf = (text) => text) {
  const cell = (tag, content, i) => h(tag + ".number".repeat(headings[i].includes(">")) + ".wide".repeat(headings[i].includes("~")), {}, content);
  return h("div.scroll", {}, h("table.list", {},
    h("thead", {}, h("tr", {}, headings.map((text, i) => cell("th", headingOf(text.replace(/^[>~]+/, ""), i), i)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map((content, i) => cell("td", content, i)))))));
}

// An option is a text, or a value and its text.
function chooser(label, options, chosen, linkOf) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h("label.chooser", {}, h("span", {}, label),
    h("select", { id: `choose-${label}`, "aria-label": label, onchange: (e) => { location.hash = linkOf(e.target.value); } },
      pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text))));
}

// At the last page it stays focusable, so that the keyboard does not lose its place.
const pager = (text, href) => h("a.button", href ? { href } : { role: "link", tabindex: -1, "aria-disabled": "true" }, text);
