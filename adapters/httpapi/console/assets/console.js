// The live parts of the console. Every page works without this script, except for the tail.
"use strict";

const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// A form's own id property is hidden by a field named "id".
const idOf = (node) => node.getAttribute?.("id") ?? "";

// update makes a node like another in place, so that the focus, a selection and what has been typed stay.
// An element with data-keep is left alone, and one with an id is only ever matched with its own successor.
function update(node, next) {
  if (node.nodeName !== next.nodeName || idOf(node) !== idOf(next)) {
    node.replaceWith(next);
  } else if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== next.nodeValue) node.nodeValue = next.nodeValue;
  } else if (!node.matches("[data-keep], form[aria-busy]")) {
    updateAttributes(node, next);
    updateChildren(node, next);
  }
}

function updateAttributes(node, next) {
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !next.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
}

function updateChildren(parent, next) {
  const wanted = [...next.childNodes];
  const wantedIDs = new Set(wanted.map(idOf));
  const withID = new Map();
  for (const child of [...parent.childNodes]) {
    if (!idOf(child)) continue;
    if (wantedIDs.has(idOf(child))) withID.set(idOf(child), child);
    else child.remove();
  }
  wanted.forEach((child, i) => {
    const same = withID.get(idOf(child));
    while (same && parent.childNodes[i] !== same && !idOf(parent.childNodes[i])) parent.childNodes[i].remove();
    const present = parent.childNodes[i];
    if (same) {
      if (present !== same) present.before(same);
      update(same, child);
    } else if (!present || idOf(present) || idOf(child)) {
      parent.insertBefore(child, present ?? null);
    } else {
      update(present, child);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// While the pointer is on a link or a button, a refresh could put another one beneath it. So the
// page stands still until the pointer leaves that, or has rested for this many milliseconds.
const aimingTime = 5000;
let aimingUntil = 0;

for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, (event) => {
    aimingUntil = event.target.closest?.("#content :is(a, button, input)") ? Date.now() + aimingTime : 0;
  });
}

async function keepContentFresh() {
  const offline = document.getElementById("offline");
  let freshAt = new Date();
  for (let content; (content = document.getElementById("content"))?.dataset.refresh; ) {
    await new Promise((resolve) => setTimeout(resolve, Number(content.dataset.refresh)));
    if (document.hidden) continue;
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(90_000) });
      if (response.status === 401) return location.reload();
      const next = parse(await response.text()).getElementById("content");
      if (Date.now() < aimingUntil) continue;
      update(content, next);
      freshAt = new Date();
      offline.hidden = true;
      startTailIfAsked();
      showSelection();
    } catch {
      offline.textContent = `The console does not answer. This is what it showed at ${freshAt.toLocaleTimeString()}.`;
      offline.hidden = false;
    }
  }
}

async function* jsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done; ) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}

const maxTailRows = 100;
let tailing;

async function watch(tail) {
  tailing?.abort();
  const own = (tailing = new AbortController());
  const form = tail.querySelector("form");
  const status = tail.querySelector("[role=status]");
  const alert = tail.querySelector("[role=alert]");
  const table = tail.querySelector("table");
  const where = form.elements.where.value;
  const rows = table.tBodies[0];
  const warn = (text) => Object.assign(alert, { textContent: text, hidden: !text });
  let counts = "";
  history.replaceState(null, "", `?${new URLSearchParams({ where, watch: true })}#tail`);
  rows.replaceChildren();
  table.hidden = true;
  form.elements.stop.hidden = false;
  status.textContent = "Watching. No message yet.";
  warn("");
  try {
    const response = await fetch(`${tail.dataset.source}?${new URLSearchParams({ where })}`, { signal: own.signal });
    for await (const line of jsonLines(response)) {
      if (line.row) {
        rows.insertAdjacentHTML("afterbegin", line.row); // the server has escaped it, as it does a page
        rows.rows[maxTailRows]?.remove();
        table.hidden = false;
      } else if (line.counts) {
        counts = ` ${line.counts.shown} shown, ${line.counts.skipped} skipped.`;
        if (where) counts += ` The filter left out ${line.counts.unmatched}, and failed on ${line.counts.not_judged}.`;
        status.textContent = `Watching.${counts}`;
      } else if (line.replica?.problem) {
        warn(`Not watching ${line.replica.replica}: ${line.replica.problem}.`);
      } else if (line.error) {
        warn(line.error);
      }
    }
  } catch {
    if (!own.signal.aborted) warn("The connection to the console was lost.");
  }
  if (tailing === own) {
    status.textContent = `Stopped.${counts}`;
    form.elements.stop.hidden = true;
  }
}

function startTailIfAsked() {
  const tail = document.querySelector("#tail[data-watch]");
  if (!tail) return;
  delete tail.dataset.watch;
  watch(tail);
}

function showSelection() {
  const ticked = document.querySelectorAll("#records [name=id]:checked").length;
  for (const button of document.querySelectorAll("[data-selection] button")) button.disabled = ticked === 0;
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  const tail = form.closest("#tail");
  if (tail) {
    event.preventDefault();
    watch(tail);
  } else if (form.hasAttribute("aria-busy")) {
    event.preventDefault();
  } else if (event.submitter?.dataset.busy) {
    form.setAttribute("aria-busy", "true");
    event.submitter.dataset.idle = event.submitter.textContent;
    event.submitter.textContent = event.submitter.dataset.busy;
  }
});

document.addEventListener("click", (event) => {
  if (event.target.matches("#tail [name=stop]")) tailing?.abort();
});

document.addEventListener("change", (event) => {
  if (event.target.matches("[data-all]")) {
    for (const box of event.target.form.querySelectorAll("[name=id]")) box.checked = event.target.checked;
  }
  showSelection();
});

// What was previewed is what gets sent, so a further change needs another preview.
document.addEventListener("input", (event) => {
  const button = event.target.form && document.querySelector(`[data-previews="${idOf(event.target.form)}"] button`);
  if (button) Object.assign(button, { disabled: true, textContent: "Preview your change first" });
});

// Going back can restore a page as it was left.
window.addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("form[aria-busy]")) form.removeAttribute("aria-busy");
  for (const button of document.querySelectorAll("[data-idle]")) button.textContent = button.dataset.idle;
  showSelection();
});

startTailIfAsked();
keepContentFresh();
