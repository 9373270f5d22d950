// Draws the grids of cases by versions, of launchers by faults, and of each sweep.
const MAX_CHIP_COUNT = 8;
const TONE_SORT_KEYS = { bad: 0, good: 1, bug: 1, none: 1, superseded: 2 };

const sortByTone = (cell) => cell.sort((a, b) => TONE_SORT_KEYS[a.tone] - TONE_SORT_KEYS[b.tone]);

function groupBy(items, getKey) {
  const groups = new Map();
  for (const item of items) {
    const key = getKey(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const renderCaseChip = (run) =>
  renderChip(run, run.version || run.id, `${run.arm && run.arm + ": "}${formatOutcome(run)}`);
const renderMatrixChip = (run) =>
  run.tone === "none"
    ? renderChip(run, "", run.why.replace("does not apply: ", ""))
    : renderChip(run, run.seconds, run.outcome.replace("known: ", ""));

function renderGrid(title, kind, visible, getRow, getColumn, renderItem, order = []) {
  const present = new Set(visible.map(getColumn));
  const columns = [...new Set([...order.filter((name) => present.has(name)), ...present])];
  const renderRow = ([name, members]) => {
    const cells = groupBy(members, getColumn);
    return html(
      "tr",
      {},
      html("th", { scope: "row" }, renderName(name)),
      columns.map((column) =>
        html("td", {}, renderPaginated(sortByTone(cells.get(column) ?? []), MAX_CHIP_COUNT, renderItem)),
      ),
    );
  };
  const rows = renderPaginated([...groupBy(visible, getRow)], MAX_ROW_COUNT, renderRow, (button) =>
    html("tr", {}, html("td", {}, button)),
  );
  const head = html(
    "thead",
    {},
    html(
      "tr",
      {},
      html("th"),
      columns.map((name) => html("th", { scope: "col" }, renderName(name))),
    ),
  );
  return [
    html("h2", {}, title),
    html("div", { class: `scroll ${kind}` }, html("table", {}, head, html("tbody", {}, rows))),
  ];
}

function renderSweep([job, cells]) {
  const visibleIndexes = new Set(cells.map((run) => run.index));
  const causes = overview.causes
    .filter(([causeJob]) => causeJob === job)
    .map(([, description, indexes]) => [description, indexes.filter((index) => visibleIndexes.has(index))])
    .filter(([, indexes]) => indexes.length);
  const renderCellChip = (index) => renderChip(runs[index], `${runs[index].cell.row}, ${runs[index].cell.phase}`);
  const renderCause = ([description, indexes]) =>
    html("li", {}, html("p", {}, description), renderPaginated(indexes, MAX_CHIP_COUNT, renderCellChip));
  const [getRow, getColumn] = [(run) => run.cell.row, (run) => run.cell.phase];
  const renderItem = (run) => renderChip(run, run.seconds === "-" ? "" : run.seconds, run.outcome);
  const grid = renderGrid(`Sweep of ${job}`, "matrix sweep", cells, getRow, getColumn, renderItem, overview.phases);
  if (!causes.length) return grid;
  return [...grid, html("h3", {}, "Violations by root cause"), html("ol", { class: "causes" }, causes.map(renderCause))];
}

function drawGrids(visible) {
  const cases = visible.filter((run) => !run.matrix && !run.cell);
  const order = [...Object.values(ROLES), ...Object.values(TRACKS)];
  const parts = cases.length
    ? renderGrid("Cases by versions", "cases", cases, (run) => run.case, getCaseColumn, renderCaseChip, order)
    : [];
  for (const [track, cells] of groupBy(
    visible.filter((run) => run.matrix),
    (run) => run.track,
  )) {
    const title = `Launchers by faults: ${TRACKS[track]?.toLowerCase() ?? (track || "pinned releases")}`;
    parts.push(
      ...renderGrid(
        title,
        "matrix",
        cells,
        (run) => run.arm,
        (run) => run.case,
        renderMatrixChip,
      ),
    );
  }
  const sweepCells = visible.filter((run) => run.cell);
  parts.push(...[...groupBy(sweepCells, (run) => run.cell.job)].flatMap(renderSweep));
  getElement("grids").replaceChildren(...(parts.length ? parts : [html("p", {}, "No run matches.")]));
}
