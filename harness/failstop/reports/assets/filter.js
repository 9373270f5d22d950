// Selects the runs that match the filter text and the selected tone.
const ERROR_LINE = /error|exception|fatal|abort|fault|killed|timed out/i;
const MESSAGE_FACTS = ["Observed", "Error seen", "Proof seen", "Signature seen", "Known"];
// Lower-case texts by run index. They are built on first use, so that they do not delay the loading of the page.
const labelCache = [];
const messageCache = [];
let notesByIndex;

// Returns the text that the grids and the lists show for `run`.
function formatLabels(run) {
  notesByIndex ??= new Map(
    Object.values(overview.news)
      .flat()
      .map(([index, ...texts]) => [index, texts.join(" ")]),
  );
  const rowAndColumn = `${run.case} ${run.arm && `${run.arm}:`} ${getCaseColumn(run)}`;
  const chip = `${run.id} ${run.version} ${formatOutcome(run)} ${run.why} ${getRerun(run) ? TONES.superseded : ""}`;
  return `${rowAndColumn} ${chip} ${notesByIndex.get(run.index) ?? ""}`;
}

function formatMessages(run) {
  const { rootCause, summary, facts, logs = [] } = parseDetails(run);
  const errorLines = logs.flatMap(([, , text]) => text.split("\n").filter((line) => ERROR_LINE.test(line)));
  const causeTexts = rootCause ? [rootCause.kind, rootCause.description, ...Object.values(rootCause.facts)] : [];
  return [...causeTexts, summary, ...MESSAGE_FACTS.map((name) => facts[name]), ...errorLines].join("\n");
}

function createWordMatcher(word) {
  const encodedWord = JSON.stringify(word).slice(1, -1).replaceAll("<", "\\u003c");
  const encodedPattern = new RegExp(encodedWord.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  return (run) => {
    if ((labelCache[run.index] ??= formatLabels(run).toLowerCase()).includes(word)) return true;
    // Searching the unparsed JSON first avoids parsing the details of most runs.
    if (!encodedPattern.test(getDetailLine(run))) return false;
    return (messageCache[run.index] ??= formatMessages(run).toLowerCase()).includes(word);
  };
}

function selectRuns(filterText, tone) {
  const matchers = filterText.toLowerCase().split(/\s+/).filter(Boolean).map(createWordMatcher);
  return runs.filter((run) => (!tone || run.tone === tone) && matchers.every((matchesWord) => matchesWord(run)));
}
