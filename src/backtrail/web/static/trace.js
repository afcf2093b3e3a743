// A run's page: the address names the selection. A served page fetches its parts, and a file holds them.

const MESSAGES_AT_ONCE = 40;
let waterfall = null;
let firstPane = "";
let latestChoice = 0;

const isFile = () => !document.body.dataset.parts;
const choiceIn = (address) => (isFile() ? address.hash : address.search).slice(1);

/** A part of the run as a fragment, or `null` if it cannot be had. */
async function loadPart(name) {
  if (isFile()) return one(`template[data-part="${CSS.escape(name)}"]`)?.content.cloneNode(true) ?? null;
  const response = await ask(`${document.body.dataset.parts}/${name}`);
  if (!response?.ok) return null;
  const template = document.createElement("template");
  template.innerHTML = await response.text();
  return template.content;
}

function rowOf(pane) {
  const { row } = one("[data-pane]", pane).dataset;
  return row ? Number(row) : null;
}

function settlePane() {
  const pane = one("#pane");
  clampLongText(pane);
  waterfall.select(rowOf(pane));
  const evidence = one("mark, .quoted", pane);
  pane.scrollTop = 0;
  if (evidence?.getBoundingClientRect().top > pane.getBoundingClientRect().bottom - 40) {
    evidence.scrollIntoView({ block: "center" });
  }
}

async function showChoice() {
  const choice = choiceIn(location);
  const ticket = ++latestChoice;
  if (isFile() && (await showView(new URLSearchParams(choice).get("view") ?? "trace")) !== "trace") return;
  const pane = one("#pane");
  pane.ariaBusy = "true";
  // With no choice, a server picks the suspect. A file has done so already.
  const content = await loadPart(`pane?${isFile() && /^(view=|$)/.test(choice) ? firstPane : choice}`);
  if (ticket !== latestChoice) return;
  pane.ariaBusy = null;
  if (!content) return;
  pane.replaceChildren(content);
  settlePane();
}

/** In a file, the other views are built when they are first opened. */
async function showView(name) {
  const content = all("[data-view]").some((view) => view.dataset.view === name) ? null : await loadPart(`view?name=${name}`);
  if (content) one("main").append(content);
  const shown = all("[data-view]").find((view) => view.dataset.view === name) ?? one("[data-view]");
  for (const view of all("[data-view]")) view.hidden = view !== shown;
  for (const tab of all("[data-tab]")) tab.ariaCurrent = tab.dataset.tab === shown.dataset.view ? "page" : null;
  clampLongText(shown);
  return shown.dataset.view;
}

/** Moving by key replaces the address, so that the back button is not spent on every row passed. */
function choose(href, { replace = false } = {}) {
  if (new URL(href, location).href !== location.href) history[replace ? "replaceState" : "pushState"](null, "", href);
  return showChoice();
}

async function moveSelection(by) {
  const row = await waterfall.neighbour(by);
  if (!row) return;
  waterfall.select(Number(row.dataset.index));
  choose(row.href, { replace: true });
}

function moveToFinding(by) {
  const places = [...new Set(all("[data-finding]").map((link) => link.href))];
  const at = places.findIndex((href) => choiceIn(new URL(href)) === one("[data-pane]").dataset.pane);
  if (places.length) choose(places.at(at < 0 ? 0 : (at + by) % places.length), { replace: true });
}

async function unfoldMessages(button) {
  const windows = JSON.parse(button.dataset.windows);
  const count = one(".chip", button);
  button.disabled = true;
  for (let room = MESSAGES_AT_ONCE; windows.length && room > 0; ) {
    const [pool, start, stop] = windows.at(-1);
    const chunk = Math.floor((stop - 1) / waterfall.chunkSize);
    const base = chunk * waterfall.chunkSize;
    const from = Math.max(start, base, stop - room);
    const part = await loadPart(`messages?pool=${pool}&chunk=${chunk}`);
    if (!part) break;
    button.after(...[...part.children].slice(from - base, stop - base));
    windows.splice(-1, 1, ...(from > start ? [[pool, start, from]] : []));
    room -= stop - from;
    count.textContent -= stop - from;
  }
  clampLongText(button.parentElement ?? button);
  button.dataset.windows = JSON.stringify(windows);
  button.disabled = false;
  if (!windows.length) button.remove();
}

whenReady(() => {
  if (!one(".waterfall")) return;
  waterfall = new Waterfall(one(".waterfall"), loadPart);
  firstPane = one("[data-pane]").dataset.pane;
  settlePane();
  if (isFile() && location.hash) showChoice();
  addEventListener("popstate", showChoice);

  on("click", "[data-selects]", (link, event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (event.target.matches(".caret")) waterfall.fold(Number(link.dataset.index));
    else choose(link.href);
  });
  on("submit", "[data-jump]", (form, event) => {
    event.preventDefault();
    if (form.step.value) choose(`${isFile() ? "#" : "?"}step=${form.step.valueAsNumber}`);
    form.reset();
    waterfall.scroller.focus();
  });
  on("click", "[data-zoom]", (button) => waterfall.zoom(button.dataset.zoom, waterfall.focus));
  on("pointerdown", ".divider", (divider, down) => {
    down.preventDefault();
    divider.setPointerCapture(down.pointerId);
  });
  on("pointermove", ".divider", (divider, { pointerId, clientX }) => {
    if (divider.hasPointerCapture(pointerId)) one(".trace").style.setProperty("--split", `${clientX}px`);
  });
  on("click", "[data-windows]", unfoldMessages);

  const inTrace = (action, otherwise = () => false) => (event) => (one(".trace").hidden ? otherwise() : action(event));
  // In the pane and the diagnosis, the arrows scroll.
  const arrow = (action) => inTrace((event) => !event.target.closest(".pane, .diagnosis") && action());
  Object.assign(keys, {
    j: inTrace(() => moveSelection(1), keys.j),
    k: inTrace(() => moveSelection(-1), keys.k),
    ArrowDown: arrow(() => moveSelection(1)),
    ArrowUp: arrow(() => moveSelection(-1)),
    ArrowLeft: arrow(() => waterfall.fold(waterfall.selected, true)),
    ArrowRight: arrow(() => waterfall.fold(waterfall.selected, false)),
    n: inTrace(() => moveToFinding(1)),
    p: inTrace(() => moveToFinding(-1)),
    z: inTrace(() => waterfall.zoomToSelection()),
  });
});
