// Where data comes from: the server, or the parts that are packed into a report.

const packedPart = (name) => document.getElementById(`packed/${name}`);
const OFFLINE = packedPart("summary") != null;
const FRESH_MS = 20e3;
const fetched = new Map();

function unpack(name) {
  const text = atob(packedPart(name).textContent);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip")));
}

async function fromServer(name) {
  const response = await fetch(`data/${name.split("/").map(encodeURIComponent).join("/")}`).catch(() => {
    throw new Error("The dashboard's server does not answer. Is kms up still running?");
  });
  if (response.ok) return response.json();
  const answer = await response.json().catch(() => ({}));
  throw new Error(answer.error ?? `The dashboard's server answered with status ${response.status}.`);
}

function load(name) {
  const known = fetched.get(name);
  if (known && (OFFLINE || Date.now() - known.at < FRESH_MS)) return known.data;
  const data = OFFLINE ? unpack(name).json() : fromServer(name);
  fetched.set(name, { data, at: Date.now() });
  data.catch(() => fetched.delete(name));
  return data;
}

let plotly;

// The script is large and the overview does not need it, so it is loaded for the first chart.
function loadPlotly() {
  plotly ??= (async () => {
    const src = OFFLINE
      ? URL.createObjectURL(new Blob([await unpack("plotly.js").blob()], { type: "text/javascript" }))
      : "plotly.js";
    await new Promise((onload, fail) => {
      const onerror = () => { plotly = null; fail(new Error("The script that draws charts did not load.")); };
      document.head.append(h("script", { src, onload, onerror }));
    });
  })();
  return plotly;
}
