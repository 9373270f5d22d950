// Renders a run's processes and memory over time.
const BAR_LABELS = {
  exited: "exited with status 0 or an unknown status",
  failed: "exited with a failing status",
  alive: "alive at the verdict",
  excused: "excused: did not have to exit",
};

function renderTimelineKey(processes) {
  const barClasses = new Set(processes.map((process) => process.at(-1)));
  const renderEntry = (barClass) => html("small", {}, html("i", { class: barClass }), BAR_LABELS[barClass]);
  return html("div", { class: "timeline-key" }, [...barClasses].map(renderEntry));
}

function renderTimeline(run) {
  const left = 150,
    right = 800,
    top = 26,
    rowHeight = 20,
    memoryHeight = 70;
  // A deadline far beyond the end of the run would compress the rest of the timeline.
  const deadlineShown = run.deadline !== null && run.deadline <= 3 * run.end;
  const span = Math.max(run.end, deadlineShown ? run.deadline : 0, 0.01);
  const x = (seconds) => left + ((right - left) * seconds) / span;
  const bottom = top + rowHeight * run.processes.length + 14 + memoryHeight;
  const unit = 10 ** Math.floor(Math.log10(span / 2));
  const step = unit * (span / unit > 10 ? 2 : 1);
  const parts = [];
  for (let tick = 0; tick * step <= span; tick++) {
    const at = x(tick * step);
    parts.push(
      svg("line", { class: "tick", x1: at, x2: at, y1: top - 4, y2: bottom }),
      svg(
        "text",
        { class: "faint", x: at, y: bottom + 15, "text-anchor": "middle" },
        `${+(tick * step).toPrecision(3)} s`,
      ),
    );
  }
  run.processes.forEach(([name, state, command, start, end, barClass], index) => {
    const y = top + rowHeight * index,
      width = Math.max(2, x(end ?? run.end) - x(start));
    parts.push(
      svg("text", { x: 0, y: y + 11 }, name),
      svg(
        "rect",
        { class: barClass, x: x(start), y, width, height: 13, rx: 3 },
        svg("title", {}, command),
      ),
      svg("text", { class: "faint", x: right + 10, y: y + 11 }, barClass === "excused" ? `excused, ${state}` : state),
    );
  });
  const peak = Math.max(1, ...run.memory.map(([, mib]) => mib));
  const points = run.memory.map(([at, mib]) => `${x(at)},${bottom - (memoryHeight * mib) / peak}`).join(" ");
  parts.push(
    svg("polyline", { class: "memory", points }),
    svg("text", { x: 0, y: bottom - memoryHeight / 2 }, "memory"),
    svg("text", { class: "faint", x: right + 10, y: bottom - memoryHeight / 2 }, `peak ${peak.toFixed(0)} MiB`),
  );
  const renderMarker = (kind, at, anchor) => [
    svg("line", { class: kind, x1: x(at), x2: x(at), y1: 16, y2: bottom }),
    svg("text", { x: x(at), y: 12, "text-anchor": anchor }, kind),
  ];
  if (run.fault) parts.push(renderMarker("fault", run.fault[0], "end"));
  if (deadlineShown) parts.push(renderMarker("deadline", run.deadline, "start"));
  const caption =
    run.fault && `Fault at ${run.fault[0].toFixed(2)} s: ${run.fault[1]}. Deadline at ${run.deadline.toFixed(2)} s.`;
  return [
    html("h3", {}, "Timeline"),
    html("small", {}, caption),
    html(
      "div",
      { class: "scroll" },
      svg(
        "svg",
        { viewBox: `0 0 1060 ${bottom + 22}`, role: "img", "aria-label": "Processes and memory over time" },
        parts,
      ),
    ),
    renderTimelineKey(run.processes),
  ];
}
