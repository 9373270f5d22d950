// Keeps the view in the URL fragment, as #filter=TEXT&show=TONE&run=ID&n=NUMBER, and draws the page from it.
// `n` tells runs with one id apart, and counts from 1.
const readView = () => new URLSearchParams(location.hash.slice(1));
let drawnSelection;
let isGoingBack = false;
let wasPressedOnBackdrop = false;

// Returns the current URL with `changes` to its view. An empty value removes the parameter.
function buildUrl(changes) {
  const view = readView();
  for (const [name, value] of Object.entries(changes)) {
    if (value) view.set(name, value);
    else view.delete(name);
  }
  const url = new URL(location.href);
  url.hash = view.toString();
  return url;
}

function replaceView(changes) {
  history.replaceState(history.state, "", buildUrl(changes));
  drawView();
}

function openRun(run) {
  const number = listRunsWithId(run.id).indexOf(run) + 1;
  const changes = { run: run.id, n: number > 1 ? number : "" };
  if (dialog.open) return replaceView(changes);
  history.pushState({ isOpenedFromPage: true }, "", buildUrl(changes));
  drawView();
}

function closeRun() {
  if (isGoingBack || !readView().has("run")) return;
  // After an external link to a run, the previous history entry is another page.
  if (!history.state?.isOpenedFromPage) return replaceView({ run: "", n: "" });
  isGoingBack = true;
  history.back();
}

function drawSelection(filterText, tone) {
  const selection = `${tone} ${filterText}`;
  if (selection === drawnSelection) return; // drawing again would collapse what the user has expanded
  drawnSelection = selection;
  const visibleRuns = selectRuns(filterText, tone);
  if (getElement("filter").value !== filterText) getElement("filter").value = filterText;
  for (const button of getElement("totals").children) button.setAttribute("aria-pressed", button.value === tone);
  getElement("match-count").textContent = filterText || tone ? `${visibleRuns.length} of ${runs.length} runs match` : "";
  drawLists(visibleRuns);
  drawGrids(visibleRuns);
}

function drawView() {
  const view = readView();
  drawSelection(view.get("filter") ?? "", Object.hasOwn(TONES, view.get("show")) ? view.get("show") : "");
  const runId = view.get("run");
  const run = runId && listRunsWithId(runId)[(view.get("n") ?? 1) - 1];
  getElement("notice").textContent = runId && !run ? `The linked run of ${runId} is not in this report.` : "";
  if (run) showRun(run);
  else dialog.close();
}

function drawHeader() {
  populateNode(getElement("headline"), { class: `chip ${overview.good ? "good" : "bad"}` }, [overview.headline]);
  getElement("origins").textContent = [`${runs.length} runs`, ...overview.origins].join(" \u00b7 ");
  for (const [tone, label] of Object.entries(TONES)) {
    const runCount = runs.filter((run) => run.tone === tone).length;
    if (runCount === 0 && tone !== "bad") continue;
    const attributes = { class: runCount ? `chip ${tone}` : "chip", value: tone, title: "Show only these runs" };
    const button = html("button", attributes, `${runCount} ${label}`);
    button.onclick = () => replaceView({ show: readView().get("show") === tone ? "" : tone });
    getElement("totals").append(button);
  }
}

getElement("filter").oninput = ({ target }) => replaceView({ filter: target.value });
document.addEventListener("click", ({ target, detail: clickCount }) => {
  if (clickCount > 1) return; // the second click of a double click is on whatever the first one has displayed
  const chip = target.closest("[data-run]");
  if (chip) openRun(runs[chip.dataset.run]);
  else if (target.closest(".close")) closeRun();
});
dialog.addEventListener("mousedown", (event) => {
  wasPressedOnBackdrop = event.detail === 1 && isOnBackdrop(event);
});
dialog.addEventListener("click", (event) => {
  if (wasPressedOnBackdrop && isOnBackdrop(event)) closeRun();
});
dialog.addEventListener("cancel", (event) => {
  event.preventDefault();
  closeRun();
});
window.addEventListener("popstate", () => {
  isGoingBack = false;
  drawView();
});
drawHeader();
drawView();
