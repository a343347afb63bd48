// Below the overview: one period of a topic, workflow by workflow.

async function dayView(summary, choices) {
  const topic = topicNamed(summary.topics, choices.topic);
  const line = topic && timelineOf(summary, topic), day = choices.day ?? line?.last;
  if (!topic || Number.isNaN(order(day))) return nothingPage("There is no such day.");
  named(subtopicsOf(topic), choices.subtopic, `The topic ${topic.name} has no table or workflow`);
  const page = await loadPage(line, day), found = page.topics[topic.name], at = page.days.indexOf(day);
  const steps = found.steps[day] ?? {}, unit = UNITS[topic.every].name;
  const to = (changes) => link("day", { ...choices, topic: topic.name, day, ...changes });
  const turn = (other) => at >= 0 && other && to({ day: other });
  const workflows = topic.workflows.filter((w) => steps[w.name] && (!choices.subtopic || w.subtopic === choices.subtopic));
  const state = worst(workflows.map((workflow) => steps[workflow.name].state));
  const rank = (name) => Object.keys(STATES).indexOf(name);
  // What someone can act on comes first, then what only waits for it, and then all that is loaded.
  const place = ({ name }) => {
    const { state: own, reason } = steps[name];
    return ["blocked", "waiting", "failed"].includes(own) && reason ? rank("due") : Math.min(rank(own), rank("ok"));
  };
  const entry = (workflow) => {
    const own = (item) => item.day === day && item.workflow === workflow.name;
    const alerts = found.news.filter((item) => own(item) && item.kind !== "not_repeated");
    return stepEntry(topic, workflow, day, steps[workflow.name], alerts, found.rejects.filter(own));
  };
  // A disabled table has an alert, and no step.
  const others = found.news.filter((item) => item.day === day && !steps[item.workflow] && (item.subtopic === choices.subtopic || !choices.subtopic));
  return [
    h("div.bar", {}, h("h1", {}, `${topic.name} · ${longName(topic.every, day)}`, state && badge(state)),
      chooser("Subtopic", [["", "All"], ...subtopicsOf(topic)], choices.subtopic ?? "", (subtopic) => to({ subtopic })),
      pager(`← ${unit} before`, turn(page.days[at - 1] ?? page.before)), pager(`${unit} after →`, turn(page.days[at + 1] ?? page.after))),
    others.length > 0 && card(null, alertList(summary, others, 8)),
    workflows.length
      ? card(null, h("ul.steps", {}, workflows.sort((a, b) => place(a) - place(b)).map(entry)))
      : nothing(order(day) < order(line.first) ? `These pages start on ${line.first}.` : `Nothing is due in this ${topic.every}.`),
  ];
}

function stepEntry(topic, workflow, day, step, alerts, rejects) {
  const dagster = document.body.dataset.dagster;
  const skipped = step.state === "skipped";
  const facts = skipped ? [!alerts.length && step.reason] : [step.seconds > 0 && duration(step.seconds), step.attempts > 1 && `${step.attempts} attempts`];
  const isLayer = workflow.name.includes("/");
  // Alerts that follow each other with the same remedies show them once.
  const remedies = (item, i) => (JSON.stringify(item.remedies) === JSON.stringify(alerts[i + 1]?.remedies) ? [] : item.remedies);
  return h("li", { "data-workflow": workflow.name },
    h("div.step", {}, h("b", {}, workflow.name), badge(step.state), h("span.quiet", {}, facts.filter(Boolean).join(" · ")),
      h("span.links", {},
        h("a", { href: link("workflow", { topic: topic.name, workflow: workflow.name, day }) }, "Metrics"),
        isLayer && h("a", { href: link("subtopic", { topic: topic.name, table: workflow.subtopic, day }) }, "Rows"),
        workflow.kind === "stage" && topic.profiled[workflow.subtopic].length > 0
          && h("a", { href: link("contents", { topic: topic.name, table: workflow.subtopic, day }) }, "Columns"),
        step.run && (dagster
          ? h("a", { href: `${dagster}/runs/${encodeURIComponent(step.run)}` }, "Dagster run ↗")
          : h("span.quiet", { title: step.run }, `run ${step.run.slice(0, 8)}`)))),
    !skipped && step.reason && h("p.text.quiet", {}, step.reason),
    step.remedies?.map(remedy),
    alerts.map((item, i) => h(`div.remark.${item.state}`, {}, alertBody(item, remedies(item, i)))),
    step.details && h("details", { open: "" }, h("summary", {}, step.details.includes("Traceback") ? "Traceback" : "Output"), h("pre.scroll", {}, step.details)),
    rejects.map(rejectsTable));
}
