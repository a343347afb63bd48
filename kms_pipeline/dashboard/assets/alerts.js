// Alerts, their remedies, and rejected rows.

const KINDS = {
  failed: "Failed", late: "Late", waiting: "Awaited", balance: "Row count", missed: "Not delivered", skipped: "Skipped",
  resent: "Changed delivery", not_repeated: "Not repeated", disabled: "Disabled", notice: "Notice",
  other_spec: "Earlier spec", contents: "Contents", anomaly: "Anomaly", bound: "Out of bounds", rejects: "Rejects", findings: "Rule", note: "Note",
};

function remedy({ advice, command }) {
  if (!command) return h("p.remedy.quiet", {}, `${advice}.`);
  const code = h("code", {}, command);
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(code);
    // If the browser refuses access to the clipboard, the command is at least selected.
    await navigator.clipboard?.writeText(command).then(() => { target.textContent = "Copied"; }, () => {});
  };
  return h("div.remedy", {}, h("span", {}, `${advice}:`), code,
    h("button", { onclick: copy, "data-key": command, "aria-label": `Copy ${command}` }, "Copy"));
}

function alertBody(item, remedies = item.remedies) {
  const { topic, workflow, subtopic: table, metric, column, day } = item;
  const chartLink = column || item.text.includes("the delivery is held")
    ? h("a.charted", { href: link("contents", { topic, table, column, metric: metric || null, day }) }, "Compare")
    : metric && h("a", { href: link("workflow", { topic, workflow, metric, day }) }, "Chart");
  return [
    h("p.text", {}, item.text, " ", chartLink),
    item.blocks && h("p.quiet", {}, `${item.kind === "waiting" ? "Waiting for it:" : "It blocks"} ${item.blocks}.`),
    remedies.map(remedy),
  ];
}

// A surge moves counts in stage, raw and refined, and is one event. So a table's anomalies of a period share an entry.
function alertList(summary, alerts, shown) {
  const groups = new Map();
  alerts.forEach((item, i) => {
    const isAlike = ["anomaly", "bound", "findings", "note"].includes(item.kind);
    const key = isAlike ? [item.topic, item.subtopic, item.day, item.kind].join() : i;
    groups.set(key, [...(groups.get(key) ?? []), item]);
  });
  const entries = [...groups.values()].map((items) => {
    const { topic, subtopic, day, kind, state } = items[0], { every } = topicNamed(summary.topics, topic);
    const lead = items.find((item) => item.workflow.startsWith("raw/") && item.metric.endsWith("_count")) ?? items[0];
    const href = link("day", { topic, day, subtopic });
    return h("li", {}, sign(state),
      h("div.what", {}, h("a", { href }, `${topic}/${subtopic}`), h("span.quiet", {}, `${KINDS[kind] ?? "Notice"} · ${longName(every, day)}`)),
      h("div", {}, alertBody(lead, lead.remedies.filter(({ advice }) => advice !== "See")),
        items.length > 1 && h("a.quiet", { href }, `and ${items.length - 1} more`)));
  });
  const rest = entries.splice(shown);
  return [h("ul.news", {}, entries),
    rest.length > 0 && h("details", {}, h("summary", {}, `${rest.length} more`), h("ul.news", {}, rest))];
}

function rejectsTable({ rows, total, loaded, workflow }) {
  const what = `${number(total)} rejected row${total > 1 ? "s" : ""}${loaded ? ` in ${workflow.split("/")[0]}` : " of the attempt that failed"}`;
  return h("div.rejects", {}, h("h2", {}, total > rows.length ? `The first ${rows.length} of ${what}` : what),
    table(["File", ">Line", "Column", "Reason", "Record"],
      rows.map(([file, line, column, reason, record]) => [file, line, column, reason, h("code", {}, record)])));
}
