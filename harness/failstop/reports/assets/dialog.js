// Renders the dialog that shows one run.
const dialog = getElement("run");

function renderCopyButton(label, text, sourceNode) {
  const button = html("button", { class: "chip", "aria-live": "polite" }, label);
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // The clipboard is unavailable over plain HTTP, and the user may deny the permission.
      getSelection().selectAllChildren(sourceNode);
      button.textContent = "Selected: press Ctrl+C";
    }
  };
  return button;
}

function renderCommand(command) {
  const block = html("pre", { class: "command", tabindex: 0 }, command);
  return [html("h3", {}, "Repeat ", renderCopyButton("Copy command", command, block)), block];
}

function renderLog([name, size, text, isTruncated]) {
  if (size === 0) return html("h3", {}, `${name} `, html("small", {}, "is empty"));
  const title = isTruncated ? `End of ${name} (${size} bytes in total)` : `${name} (${size} bytes)`;
  return [html("h3", {}, title), html("pre", { class: "log", tabindex: 0 }, text)];
}

const renderText = (text) => html("pre", { tabindex: 0 }, text);
const renderDisclosure = (title, text) => html("details", {}, html("summary", {}, title), renderText(text));

const renderSection = ([title, text, uncollapsedText]) =>
  html(
    "section",
    {},
    html("h3", {}, title),
    renderText(text),
    uncollapsedText && renderDisclosure("All frames", uncollapsedText),
  );

const renderFacts = (facts) =>
  html(
    "dl",
    {},
    Object.entries(facts).map(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]),
  );

const renderRootCause = ({ kind, description, facts, traceback }) =>
  html(
    "section",
    { class: "root-cause", "data-kind": kind },
    html("h3", {}, `Root cause: ${kind}`),
    html("p", { class: "description" }, description),
    Object.keys(facts).length > 0 && renderFacts(facts),
    traceback && renderSection(traceback),
  );

const renderRerunNotice = (rerun) =>
  html(
    "p",
    { class: "rerun" },
    "This attempt does not count. It is superseded by a later run: ",
    renderChip(rerun, formatOutcome(rerun)),
  );

function showRun(run) {
  const details = parseDetails(run);
  const rerun = getRerun(run);
  dialog.replaceChildren(
    html(
      "div",
      {},
      html("button", { class: "chip close" }, "Close"),
      html("h2", {}, renderName(run.id), " ", html("span", { class: `chip ${run.tone}` }, run.outcome)),
      rerun && renderRerunNotice(rerun),
      details.rootCause && renderRootCause(details.rootCause),
      details.summary && html("p", { class: "summary" }, details.summary),
      renderFacts(details.facts),
      details.command && renderCommand(details.command),
      details.sections?.map(renderSection),
      details.processes?.length > 0 && [...renderTimeline(details), renderDisclosure("Events", details.events)],
      details.logs?.map(renderLog),
    ),
  );
  if (!dialog.open) dialog.showModal();
  dialog.querySelector(".close").focus();
  dialog.scrollTop = 0;
  for (const log of dialog.querySelectorAll(".log")) log.scrollTop = log.scrollHeight;
}

// The target of a mouse event does not tell the dialog's backdrop from its border and scroll bar.
function isOnBackdrop({ target, clientX, clientY }) {
  if (target !== dialog) return false;
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  return clientX < left || clientX > right || clientY < top || clientY > bottom;
}
