// The address names the view and its choices, so that each can be linked to, in a report too.

const VIEWS = new Map(Object.entries({
  overview: overviewView, day: dayView, workflow: workflowView, subtopic: subtopicView, contents: contentsView, growth: growthView,
  trace: traceView,
}));
const REFRESH_MS = 60e3;
const FOCUSABLE = "a, button, select, summary, [tabindex]";
const main = document.querySelector("main");
let showing = 0;

function address() {
  const [name, query] = location.hash.slice(1).split("?");
  return { view: VIEWS.has(name) ? name : "overview", choices: Object.fromEntries(new URLSearchParams(query)) };
}

function errorPage(error) {
  if (error instanceof Gone) return [...nothingPage(error.message), h("a", { href: "#overview" }, "Go to the overview")];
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

const all = (selector) => [...main.querySelectorAll(selector)];
const focusKey = (element) => element.id || element.dataset.key || `${element.tagName} ${element.textContent}`;

// Notes the focus, the scroll positions and what is unfolded. Returns a function that puts them back.
function rememberPlace(isRefresh) {
  const focused = document.activeElement, key = main.contains(focused) && focused !== main && focusKey(focused);
  const alike = () => all(FOCUSABLE).filter((element) => focusKey(element) === key);
  const index = alike().indexOf(focused), top = scrollY;
  const lefts = all(".scroll").map((box) => box.scrollLeft), opened = all("details").map((details) => details.open);
  return () => {
    if (isRefresh) {
      all("details").forEach((details, i) => { details.open = opened[i] ?? details.open; });
      all(".scroll").forEach((box, i) => { box.scrollLeft = lefts[i] ?? box.scrollLeft; });
    }
    if (key) (alike()[index] ?? alike()[0] ?? main).focus({ preventScroll: true });
    // A shorter page must not pull the window up.
    main.style.minHeight = top ? `${top + innerHeight - main.offsetTop}px` : "";
    scrollTo(0, top);
  };
}

function startAtTop() {
  main.style.minHeight = "";
  scrollTo(0, 0);
  if (main.dataset.view && document.activeElement === document.body) main.focus({ preventScroll: true });
}

function put(content, view) {
  const restore = main.dataset.view === view ? rememberPlace(main.dataset.address === location.hash) : startAtTop;
  for (const frame of all(".chart")) window.Plotly?.purge(frame);
  main.replaceChildren(...content.filter(Boolean));
  // On a narrow screen the newest periods are the ones in sight.
  for (const box of all(".newest")) {
    const hour = box.querySelector(".newest-hour");
    box.scrollLeft = hour ? hour.getBoundingClientRect().right + 4 - box.getBoundingClientRect().right : box.scrollWidth;
  }
  for (const box of all(".scroll, .text, .rejects code")) {
    const overflows = box.scrollWidth > box.clientWidth || box.scrollHeight > box.clientHeight;
    if (overflows && !box.querySelector(FOCUSABLE)) box.tabIndex = 0;
  }
  restore();
}

// After a link has chosen what a chart shows, the chart must be in sight.
function revealChart() {
  const chartCard = main.querySelector(".chart")?.closest(".card");
  if (chartCard && chartCard.getBoundingClientRect().top < 0) chartCard.scrollIntoView();
}

async function show() {
  const turn = ++showing, { view, choices } = address(), hash = location.hash;
  const changesChart = main.dataset.address !== hash && document.activeElement.matches(".charted");
  main.setAttribute("aria-busy", "true");
  try {
    const summary = await load("summary");
    if (turn === showing) showHeader(summary, view);
    const content = await VIEWS.get(view)(summary, choices);
    if (turn !== showing) return;
    put(content, view);
    if (changesChart) revealChart();
    await drawCharts(main);
  } catch (error) {
    if (turn === showing) put(errorPage(error), view);
  }
  if (turn !== showing) return;
  Object.assign(main.dataset, { view, address: hash });
  main.setAttribute("aria-busy", "false");
}

// A page with a chart is left alone, since someone may have zoomed into it.
function refresh() {
  if (!main.querySelector(".chart")) show();
}

addEventListener("hashchange", show);
// Some browsers do not focus a link when it is tapped.
main.addEventListener("click", ({ target }) => target.closest("a")?.focus({ preventScroll: true }));
for (const query of [matchMedia("(prefers-color-scheme: dark)"), NARROW]) query.addEventListener("change", show);
if (!OFFLINE) setInterval(refresh, REFRESH_MS);
show();
