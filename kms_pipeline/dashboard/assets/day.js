// Below the overview: one topic's day, workflow by workflow.

async function dayView(summary, choices) {
  const topic = topicOf(summary.topics, choices);
  const day = choices.day ?? summary.last;
  if (!topic || Number.isNaN(+asDate(day))) return [nothing("There is no such day.")];
  const found = (await load(`days/${pageOf(summary, day)}`)).topics[topic.name];
  const steps = found.steps[day] ?? {};
  const to = (changes) => link("day", { ...choices, topic: topic.name, day, ...changes });
  const workflows = topic.workflows.filter((w) => steps[w.name] && (!choices.subtopic || w.subtopic === choices.subtopic));
  const state = worst(workflows.map((workflow) => steps[workflow.name].state));
  const rank = (w) => Math.min(Object.keys(STATES).indexOf(steps[w.name].state), Object.keys(STATES).indexOf("ok"));
  // What is only blocked comes after all that someone can act on.
  const place = (w) => (steps[w.name].state === "blocked" ? Object.keys(STATES).indexOf("due") : rank(w));
  const entry = (workflow) => {
    const own = (item) => item.day === day && item.workflow === workflow.name;
    return stepEntry(topic, workflow, day, steps[workflow.name], found.news.filter(own), found.rejects.filter(own));
  };
  return [
    h("div.bar", {}, h("h1", {}, `${topic.name} · ${longDay(day)}`, state && badge(state)),
      chooser("Subtopic", [["", "All"], ...subtopicsOf(topic)], choices.subtopic ?? "", (subtopic) => to({ subtopic })),
      pager("← Day before", day > summary.first && to({ day: addDays(day, -1) })),
      pager("Day after →", day < summary.last && to({ day: addDays(day, 1) }))),
    workflows.length
      ? card(null, h("ul.steps", {}, workflows.sort((a, b) => place(a) - place(b)).map(entry)))
      : nothing(day < summary.first ? `These pages start on ${summary.first}.` : "Nothing is due on this day."),
  ];
}

function stepEntry(topic, workflow, day, step, news, rejects) {
  const dagster = document.body.dataset.dagster;
  const skipped = step.state === "skipped";
  const facts = skipped ? [step.reason] : [step.seconds > 0 && duration(step.seconds), step.attempts > 1 && `${step.attempts} attempts`];
  const isLayer = ["stage", "raw", "refined"].includes(workflow.kind);
  return h("li", { "data-workflow": workflow.name },
    h("div.step", {}, h("b", {}, workflow.name), badge(step.state), h("span.quiet", {}, facts.filter(Boolean).join(" · ")),
      h("span.links", {},
        h("a", { href: link("workflow", { topic: topic.name, workflow: workflow.name, day }) }, "Metrics"),
        isLayer && h("a", { href: link("subtopic", { topic: topic.name, table: workflow.subtopic, day }) }, "Rows"),
        step.run && (dagster
          ? h("a", { href: `${dagster}/runs/${encodeURIComponent(step.run)}` }, "Dagster run ↗")
          : h("span.quiet", { title: step.run }, `run ${step.run.slice(0, 8)}`)))),
    !skipped && step.reason && h("p.text.quiet", {}, step.reason),
    news.map((item, i) => h(`div.remark.${item.state}`, {}, newsBody(item, item.command !== news[i + 1]?.command))),
    rejects.map(rejectsTable));
}
