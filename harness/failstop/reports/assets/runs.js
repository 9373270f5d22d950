// The embedded data of the report, and the chip that represents a run.
const overview = JSON.parse(getElement("overview").textContent);
const runs = overview.runs;
runs.forEach((run, index) => (run.index = index));
const ROLES = { broken: "Shows the bug", fixed: "Cures it", control: "Control" };
const TRACKS = { latest: "Newest release", pre: "Newest pre-release" };
const TONES = { bad: "failing", good: "held", bug: "known or compared", none: "no verdict", superseded: "superseded" };
let detailLines;

const getDetailLine = (run) => (detailLines ??= getElement("details").textContent.split("\n"))[run.index];
const parseDetails = (run) => JSON.parse(getDetailLine(run));
const getRerun = (run) => runs[overview.reruns[run.index]];
const listRunsWithId = (id) => runs.filter((run) => run.id === id);

const getCaseColumn = (run) => TRACKS[run.track] ?? (run.track || ROLES[run.role] || "Runs");
const formatOutcome = (run) => (run.seconds === "-" ? run.outcome : `${run.outcome}, ${run.seconds}`);

const renderChip = (run, title, subtitle) =>
  html(
    "button",
    { class: `chip ${run.tone}`, "data-run": run.index, title: run.id },
    renderName(title),
    subtitle && html("small", {}, subtitle),
    getRerun(run) && html("small", {}, "superseded"),
  );
