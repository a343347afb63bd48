// The overview's grids of topics by periods. Each is one tab stop, and the arrow keys move within it.

const MOST_ROWS_UNFOLDED = 20;
const unfolded = new Map();
const tabStops = new Map();

const subtopicsOf = (topic) => [...new Set(topic.workflows.map((workflow) => workflow.subtopic))];

function grid(line, topics, page) {
  const roomy = topics.reduce((rows, topic) => rows + 1 + subtopicsOf(topic).length, 0) <= MOST_ROWS_UNFOLDED;
  const isHourly = line.every === "hour";
  const headings = isHourly
    ? Array.from({ length: 24 }, (_, hour) => h("th", { scope: "col" }, hour))
    : page.days.map((period, i) => heading(line.every, period, page.days[i - 1]));
  const element = h(`table.grid.${line.every}`, { role: "grid", "aria-label": `Topics by ${line.every}`, onkeydown: moveInGrid },
    h("thead", {}, h("tr", {}, h("td"), headings)),
    topics.map((topic) => (isHourly ? hourRows(topic, page) : topicRows(topic, page, unfolded.get(topic.name) ?? roomy))));
  const stops = stopsIn(element), newest = stopsIn(element.querySelector(isHourly ? "tbody:has(a)" : "tbody tr:has(a)") ?? element).at(-1);
  if (isHourly) newest?.classList.add("newest-hour");
  (stops.find((stop) => stop.dataset.key === tabStops.get(line.route)) ?? newest)?.setAttribute("tabindex", 0);
  element.addEventListener("focusin", ({ target }) => {
    for (const stop of stopsIn(element)) stop.tabIndex = stop === target ? 0 : -1;
    tabStops.set(line.route, target.dataset.key);
  });
  return element;
}

// The larger unit stands above the first column, and wherever it changes.
function heading(every, period, before) {
  const year = (p) => p.slice(0, 4), date = +period.slice(8);
  const [larger, ...lines] = {
    day: [month, h("span", {}, weekday(period).slice(0, 2)), date],
    week: [month, date], month: [year, month(period)], quarter: [year, quarter(period)], year: [() => "", year(period)],
  }[every];
  return h(every === "day" && weekday(period).startsWith("S") ? "th.weekend" : "th", { scope: "col", title: period },
    h("b", {}, (!before || larger(before) !== larger(period)) && larger(period)), lines);
}

function cellLink(topic, page, day, subtopic) {
  const steps = page.topics[topic.name].steps[day] ?? {};
  const own = topic.workflows.filter((workflow) => !subtopic || workflow.subtopic === subtopic);
  const state = worst(own.map((workflow) => steps[workflow.name]?.state));
  if (!state) return null;
  const key = `${topic.name}${subtopic ? `/${subtopic}` : ""} ${shortName(topic.every, day)}`, label = `${key}: ${STATES[state][1]}`;
  const href = link("day", { topic: topic.name, day, subtopic });
  return h(`a.sign.${state}`, { href, title: label, "aria-label": label, "data-key": key, tabindex: -1 }, STATES[state][0]);
}

function topicRows(topic, page, open) {
  const cells = (subtopic) => page.days.map((day) => h("td", {}, cellLink(topic, page, day, subtopic)));
  const toggle = () => {
    unfolded.set(topic.name, !open);
    const other = topicRows(topic, page, !open);
    rows.replaceWith(other);
    other.querySelector("button").focus();
  };
  const button = h("button", { onclick: toggle, "aria-expanded": String(open), "data-key": topic.name, tabindex: -1 }, topic.name);
  const subtopicRow = (name) => {
    const isOff = topic.workflows.every((workflow) => workflow.subtopic !== name || !workflow.enabled);
    return h("tr", {}, h("th", { scope: "row", title: name }, name, isOff && " (disabled)"), cells(name));
  };
  const rows = h("tbody", {}, h("tr.topic", {}, h("th", { scope: "row" }, button), cells(null)), open && subtopicsOf(topic).map(subtopicRow));
  return rows;
}

// One row for each day. When clocks change, a cell stays empty or holds two hours.
function hourRows(topic, page) {
  const days = [...new Set(page.days.map((hour) => hour.slice(0, 10)))];
  const cell = (day, clock) => h("td", {}, h("div.hours", {},
    page.days.filter((hour) => hour.startsWith(day) && +hour.slice(11, 13) === clock).map((hour) => cellLink(topic, page, hour))));
  return h("tbody", {}, h("tr.topic", {}, h("th", { scope: "rowgroup" }, h("b", {}, topic.name)), h("td", { colspan: 24 })),
    days.map((day) => h("tr", {}, h("th", { scope: "row" }, `${weekday(day)} ${month(day)} ${+day.slice(8)}`),
      Array.from({ length: 24 }, (_, clock) => cell(day, clock)))));
}

const stopsIn = (element) => [...element.querySelectorAll("a, button")];

function moveInGrid(event) {
  const { key, target, currentTarget } = event, row = target.closest("tr");
  if (!row || event.altKey || event.metaKey) return;
  const rows = [...currentTarget.rows].filter((other) => stopsIn(other).length), own = stopsIn(row);
  const distance = (stop) => Math.abs(stop.closest("td, th").cellIndex - target.closest("td, th").cellIndex);
  const nearestIn = (other) => other && stopsIn(other).sort((a, b) => distance(a) - distance(b))[0];
  const move = {
    ArrowLeft: () => own[own.indexOf(target) - 1], ArrowRight: () => own[own.indexOf(target) + 1],
    ArrowUp: () => nearestIn(rows[rows.indexOf(row) - 1]), ArrowDown: () => nearestIn(rows[rows.indexOf(row) + 1]),
    Home: () => own[0], End: () => own.at(-1),
  }[key];
  if (!move) return;
  event.preventDefault();
  move()?.focus();
}
