// Draws the sections above the grids: answers, problems, and the runs that failed or changed.
const MAX_ITEM_COUNT = 10;
const MAX_EXCERPT_LENGTH = 160;
const MAX_HEADLINE_LENGTH = 300;

const truncateText = (text, maxLength) => (text.length > maxLength ? `${text.slice(0, maxLength)}\u2026` : text);

// The excerpt of a note with several lines has the last line too, which in a traceback is the exception.
function formatExcerpt(note) {
  const lines = note.split("\n");
  if (lines.length === 1) return truncateText(note, MAX_EXCERPT_LENGTH);
  const firstLine = lines[0].slice(0, MAX_EXCERPT_LENGTH / 2);
  return truncateText(`${firstLine} \u2026 ${lines.at(-1).trim()}`, MAX_EXCERPT_LENGTH);
}

function renderNote(note) {
  const excerpt = formatExcerpt(note);
  if (excerpt === note) return html("span", { class: "note" }, note);
  return html("details", { class: "note" }, html("summary", {}, excerpt), html("pre", { tabindex: 0 }, note));
}

const renderCauseHeadline = (text) => html("span", { class: "cause" }, truncateText(text, MAX_HEADLINE_LENGTH));

function renderList(title, items, totalCount, renderItem) {
  if (items.length === 0) return [];
  const count = items.length === totalCount ? totalCount : `${items.length} of ${totalCount}`;
  const renderListItem = (item) => html("li", {}, renderItem(item));
  return [
    html("h2", {}, `${title} (${count})`),
    html(
      "ul",
      {},
      renderPaginated(items, MAX_ITEM_COUNT, renderListItem, (button) => html("li", {}, button)),
    ),
  ];
}

function drawLists(visibleRuns) {
  const visibleIndexes = new Set(visibleRuns.map((run) => run.index));
  const renderProblem = (text) => html("span", { class: "chip bad" }, text);
  const renderChange = ([index, causeHeadline, note]) => [
    renderChip(runs[index], runs[index].id),
    html("div", { class: "notes" }, causeHeadline && renderCauseHeadline(causeHeadline), renderNote(note.trim())),
  ];
  getElement("news").replaceChildren(
    ...overview.answers.flatMap((text) => [html("h2", {}, "Answer"), html("pre", { tabindex: 0 }, text)]),
    ...renderList("Missing or damaged", overview.problems, overview.problems.length, renderProblem),
    ...Object.entries(overview.news).flatMap(([title, changes]) => {
      const visibleChanges = changes.filter(([index]) => visibleIndexes.has(index));
      return renderList(title, visibleChanges, changes.length, renderChange);
    }),
  );
}
