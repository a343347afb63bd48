// The first view: the verdict, then a grid for each calendar.

async function overviewView(summary, choices) {
  const { verdict, timelines } = summary;
  const banner = h(`section.verdict.${verdict.state}`, {}, sign(verdict.state),
    h("div", {}, h("h1", {}, verdict.headline), h("p", {}, verdict.detail)));
  if (!summary.topics.length) return [banner];
  const choiceOf = (line) => (line.every === "day" ? "until" : `until-${line.topics[0]}`);
  const pages = await Promise.all(timelines.map((line) => loadPage(line, choices[choiceOf(line)])));
  const identity = (item) => [item.topic, item.workflow, item.day, item.kind, item.text].join();
  const onTop = new Set(verdict.news.map(identity));
  const earlier = pages.flatMap((page) => Object.values(page.topics)).flatMap((topic) => topic.news);
  // The verdict knows only the newest period that was not repeated, and the page knows since when.
  const fuller = new Map(earlier.map((item) => [identity(item), item]));
  const gridCard = (line, i) => {
    const { days } = pages[i], at = line.pages.indexOf(days.at(-1));
    const turn = (by) => line.pages[at + by] && link("overview", { ...choices, [choiceOf(line)]: line.pages[at + by] });
    const name = (period) => (line.every === "hour" ? period.slice(0, 10) : shortName(line.every, period));
    const unit = line.every === "hour" ? `Hours in ${line.zone}, ` : timelines.length > 1 || line.every !== "day" ? `${UNITS[line.every].name}s, ` : "";
    return card(null,
      h("div.bar", {}, h("h2", {}, `${unit}${[...new Set([days[0], days.at(-1)].map(name))].join(" to ")}`),
        line.pages.length > 1 && [pager("← Earlier", turn(1)), pager("Later →", turn(-1))]),
      h("div.scroll.newest", {}, grid(line, summary.topics.filter((topic) => line.topics.includes(topic.name)), pages[i])),
      i === timelines.length - 1 && h("div.legend", {}, Object.keys(STATES).map(badge)));
  };
  // A held delivery's error quotes its findings.
  const isQuoted = (item) => verdict.news.some((top) => top.kind === "failed" && top.topic === item.topic
    && top.subtopic === item.subtopic && top.day === item.day && top.text.includes(item.text));
  const rest = earlier.filter((item) => !onTop.has(identity(item)) && !isQuoted(item)).sort((a, b) => order(b.day) - order(a.day));
  return [
    banner,
    verdict.news.length > 0 && card(null, alertList(summary, verdict.news.map((item) => fuller.get(identity(item)) ?? item), 3),
      verdict.more > 0 && h("p.quiet", {}, `And ${number(verdict.more)} more, in the days below.`)),
    ...timelines.map(gridCard),
    rest.length > 0 && card("Also in these days", alertList(summary, rest, 8)),
  ];
}
