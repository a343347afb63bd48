// The address names the view and its choices, so that each can be linked to, in a report too.

const VIEWS = new Map(Object.entries({
  overview: overviewView, day: dayView, workflow: workflowView, subtopic: subtopicView, growth: growthView,
}));
const REFRESH_MS = 60e3;
const main = document.querySelector("main");
let showing = 0;

function address() {
  const [name, query] = location.hash.slice(1).split("?");
  return { view: VIEWS.has(name) ? name : "overview", choices: Object.fromEntries(new URLSearchParams(query)) };
}

function trouble(error) {
  document.title = `✕ No data · ${document.body.dataset.project}`;
  return [h("section.verdict.failed", { role: "alert" }, sign("failed"),
    h("div", {}, h("h1", {}, "The state of the loads is unknown"), h("p", {}, error.message),
      !OFFLINE && h("p", {}, "This page tries again every minute.")))];
}

function showHeader(summary, view) {
  const { state, headline } = summary.verdict;
  document.title = `${STATES[state][0]} ${headline} · ${document.body.dataset.project}`;
  const at = new Date(summary.as_of).toLocaleString("en-GB", {
    day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit", timeZoneName: "short",
  });
  document.getElementById("as-of").textContent = `${OFFLINE ? "Report of" : "As of"} ${at}`;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.setAttribute("aria-current", String(tab.hash === `#${view === "day" ? "overview" : view}`));
  }
}

function put(content) {
  const focused = document.activeElement.id;
  for (const frame of main.querySelectorAll(".chart")) window.Plotly?.purge(frame);
  main.replaceChildren(...content.filter(Boolean));
  // On a narrow screen the newest days are the ones in sight.
  main.querySelector(".grid")?.parentElement.scrollTo(1e5, 0);
  if (focused) document.getElementById(focused)?.focus();
}

async function show() {
  const turn = ++showing, { view, choices } = address(), hash = location.hash;
  main.setAttribute("aria-busy", "true");
  try {
    const summary = await load("summary");
    const content = await VIEWS.get(view)(summary, choices);
    if (turn !== showing) return;
    showHeader(summary, view);
    put(content);
    if (main.dataset.view !== view) scrollTo(0, 0);
    await drawCharts(main);
  } catch (error) {
    if (turn === showing) put(trouble(error));
  }
  if (turn !== showing) return;
  Object.assign(main.dataset, { view, address: hash });
  main.setAttribute("aria-busy", "false");
}

// A chart that someone has zoomed into is left alone.
function refresh() {
  if (!main.querySelector(".chart")) show();
}

addEventListener("hashchange", show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
if (!OFFLINE) setInterval(refresh, REFRESH_MS);
show();
