// The view Trace: each delivery that named a key. The key may be personal, so it stays out of the address.

// The last question and its answer. Reading the archive can take long, so the page's refresh does not ask again.
let traced = {};

async function askTrace(path, key) {
  const asked = traced = { path, key, pending: true };
  show();
  try {
    const response = await fetch("trace", {
      method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ table: path, key }),
    });
    Object.assign(asked, await response.json());
  } catch {
    asked.error = "The dashboard's server does not answer. Is kms up still running?";
  }
  asked.pending = false;
  show();
}

function traceChanges({ outcome, reason, changes }) {
  const value = (text) => (text == null ? h("i", {}, "null") : h("code", {}, text));
  const isNew = ["inserted", "baseline"].includes(outcome);
  return [reason && h("div", {}, reason),
    changes.map(([name, old, now]) => h("div", {}, `${name}: `, !isNew && [value(old), " → "], value(now)))];
}

function traceAnswer({ path, key, pending, error, events, notes }) {
  if (pending) return h("p.nothing", { role: "status" }, "Reading the archive…");
  if (error) return h("p.nothing", { role: "alert" }, error);
  const rows = events.map((event) =>
    [event.data_date, h("span", { title: event.path }, event.file), event.line, event.outcome, traceChanges(event)]);
  return card(`${path}, key ${key}`, notes.map((note) => h("p", {}, note)), rows.length
    ? h("div.traced", {}, table(["Period", "File", ">Line", "Outcome", "Reason and changes"], rows))
    : nothing("No delivery in the archive names this key."));
}

async function traceView(_summary, choices) {
  if (OFFLINE) return nothingPage("A report cannot read the archive. Use kms trace, or the dashboard of kms up.");
  const keys = await load("keys"), paths = Object.keys(keys);
  if (!paths.length) return nothingPage("No table has a key, so there is no row to follow.");
  const path = named(paths, choices.table, "The project has no table with a key named") ?? paths[0];
  const label = keys[path].join(", ");
  const input = h("input", {
    id: "trace-key", required: true, autocomplete: "off", value: document.getElementById("trace-key")?.value ?? traced.key,
  });
  const onsubmit = (event) => { event.preventDefault(); askTrace(path, input.value); };
  return [
    filterBar("Trace", chooser("Table", paths, path, (chosen) => link("trace", { table: chosen })),
      h("form.trace", { onsubmit }, h("label.chooser", {}, h("span", {}, label), input), h("button.button", {}, "Trace"))),
    traced.path === path ? traceAnswer(traced) : nothing(`Enter ${label} to see each delivery that named that row.`),
  ];
}
