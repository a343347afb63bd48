// The first view: the verdict, then topics by days.

const MOST_ROWS_UNFOLDED = 20;
const unfolded = new Map();

async function overviewView(summary, choices) {
  const { verdict, pages } = summary;
  const banner = h(`section.verdict.${verdict.state}`, {}, sign(verdict.state),
    h("div", {}, h("h1", {}, verdict.headline), h("p", {}, verdict.detail)));
  if (!summary.topics.length) return [banner];
  const last = pageOf(summary, choices.until);
  const page = await load(`days/${last}`);
  const turn = (by) => pages[pages.indexOf(last) + by] && link("overview", { until: pages[pages.indexOf(last) + by] });
  const onTop = new Set(verdict.news.map((item) => JSON.stringify(item)));
  const earlier = Object.values(page.topics).flatMap((topic) => topic.news)
    .filter((item) => !onTop.has(JSON.stringify(item)))
    .sort((a, b) => b.day.localeCompare(a.day));
  return [
    banner,
    verdict.news.length > 0 && card(null, newsList(verdict.news, 3),
      verdict.more > 0 && h("p.quiet", {}, `And ${number(verdict.more)} more, in the days below.`)),
    card(null,
      h("div.bar", {}, h("h2", {}, `${page.days[0]} to ${last}`), pager("← Earlier", turn(1)), pager("Later →", turn(-1))),
      h("div.scroll", {}, grid(summary.topics, page)),
      h("div.legend", {}, Object.keys(STATES).map(badge))),
    earlier.length > 0 && card("Also in these days", newsList(earlier, 8)),
  ];
}

const subtopicsOf = (topic) => [...new Set(topic.workflows.map((workflow) => workflow.subtopic))];

function grid(topics, page) {
  const roomy = topics.reduce((rows, topic) => rows + 1 + subtopicsOf(topic).length, 0) <= MOST_ROWS_UNFOLDED;
  const heading = (day, i) => h(weekday(day).startsWith("S") ? "th.weekend" : "th", { scope: "col", title: day },
    h("b", {}, (i === 0 || day.endsWith("-01")) && month(day)),
    h("span", {}, weekday(day).slice(0, 2)), +day.slice(8));
  return h("table.grid", {}, h("thead", {}, h("tr", {}, h("td"), page.days.map(heading))),
    topics.map((topic) => topicRows(topic, page, unfolded.get(topic.name) ?? roomy)));
}

function topicRows(topic, page, open) {
  const cells = (subtopic) => page.days.map((day) => {
    const steps = page.topics[topic.name].steps[day] ?? {};
    const own = topic.workflows.filter((workflow) => !subtopic || workflow.subtopic === subtopic);
    const state = worst(own.map((workflow) => steps[workflow.name]?.state));
    const label = state && `${topic.name}${subtopic ? `/${subtopic}` : ""} ${day}: ${STATES[state][1]}`;
    const href = link("day", { topic: topic.name, day, subtopic });
    return h("td", {}, state && h(`a.sign.${state}`, { href, title: label, "aria-label": label }, STATES[state][0]));
  });
  const toggle = () => {
    unfolded.set(topic.name, !open);
    const other = topicRows(topic, page, !open);
    rows.replaceWith(other);
    other.querySelector("button").focus();
  };
  const button = h("button", { onclick: toggle, "aria-expanded": String(open) }, topic.name);
  const rows = h("tbody", {}, h("tr.topic", {}, h("th", { scope: "row" }, button), cells(null)),
    open && subtopicsOf(topic).map((name) => h("tr", {}, h("th", { scope: "row", title: name }, name), cells(name))));
  return rows;
}
