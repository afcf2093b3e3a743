// A page asks for itself again, and swaps in the regions that have changed.

/** What the server last sent for each region, since the page's own copy changes as it is used. */
const sent = new Map();

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** The server's response, or `null` if it gave none. */
async function ask(address, options) {
  const response = await fetch(address, options).catch(() => null);
  one(".offline").hidden = response?.status < 500;
  return response;
}

/** `afterScore` also replaces the pane that holds the form. */
async function refresh({ afterScore = false } = {}) {
  const [address, { dataset }] = [location.href, document.body];
  const response = await ask(address, { headers: dataset.version ? { "backtrail-version": dataset.version } : {} });
  if (response?.status !== 200) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // A link that is swapped between press and release loses its click.
  while (one("body:active")) await pause(50);
  if (address !== location.href) return;
  for (const region of all("[data-live]", page)) swapRegion(region);
  if (waterfall) swapTrace(page, afterScore);
  Object.assign(dataset, page.body.dataset);
  if (!page.body.dataset.refresh) delete dataset.refresh;
}

function swapRegion(region) {
  const old = document.getElementById(region.id);
  if (!old || sent.get(region.id) === region.innerHTML) return;
  sent.set(region.id, region.innerHTML);
  const ticked = all(":checked", old).map((box) => box.value);
  const nameOf = (control) => control.href ?? control.value;
  const focused = old.contains(document.activeElement) && nameOf(document.activeElement);
  // Children that are as they were keep their state, such as a text that has been opened.
  const children = [...region.children];
  const before = old.sentChildren;
  const kept = [...old.children];
  old.sentChildren = children.map((child) => child.outerHTML);
  old.replaceChildren(...children.map((child, index) => (before[index] === old.sentChildren[index] ? kept[index] : child)));
  for (const box of all("[type=checkbox]", old)) box.checked = ticked.includes(box.value);
  if (focused) all("a, button, input", old).find((control) => nameOf(control) === focused)?.focus({ preventScroll: true });
  clampLongText(old);
  allowComparing();
}

function swapTrace(page, afterScore) {
  const [pane, fresh] = [one("#pane"), one("#pane", page)];
  const wasPreview = document.body.dataset.version === "preview";
  const isOther = one("[data-pane]", pane).dataset.pane !== one("[data-pane]", fresh).dataset.pane;
  const isTyping = all("input[name=note]", pane).some((input) => input.value || input === document.activeElement);
  const hasChanged = sent.get("pane") !== fresh.innerHTML;
  sent.set("pane", fresh.innerHTML);
  waterfall.selected = rowOf(fresh);
  waterfall.reset(one("#rows", page));
  waterfall.fill();
  if (afterScore || wasPreview || (hasChanged && !isTyping)) {
    const { scrollTop } = pane;
    pane.replaceChildren(...fresh.children);
    clampLongText(pane);
    pane.scrollTop = scrollTop;
    if (isOther || wasPreview) settlePane();
  }
}

/** The wait grows with the time that an answer takes, so that a huge live run does not keep the server busy. */
async function keepFresh() {
  let tookMs = 0;
  while (document.body.dataset.refresh) {
    const { refresh: everyMs, version } = document.body.dataset;
    const waitMs = version === "preview" && !tookMs ? 50 : Math.max(Number(everyMs), 3 * tookMs);
    await pause(waitMs);
    const started = performance.now();
    // A swap would undo what the reader is selecting.
    if (!document.hidden && (version === "preview" || getSelection().isCollapsed)) await refresh();
    tookMs = performance.now() - started + 1;
  }
}

// On the trace, a score is saved in place, which keeps the selection, the zoom and the scroll.
on("submit", "[data-stays]", async (form, event) => {
  if (!waterfall) return;
  event.preventDefault();
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const response = await ask(form.action, { method: "POST", body, redirect: "manual" });
  if (response?.type === "opaqueredirect") await refresh({ afterScore: Boolean(form.closest("#pane")) });
  else if (response) one(".offline").hidden = false;
});

// Before any other handler has touched the page.
document.addEventListener("readystatechange", () => {
  if (document.readyState !== "interactive") return;
  for (const region of all("[data-live], #pane")) {
    sent.set(region.id, region.innerHTML);
    region.sentChildren = [...region.children].map((child) => child.outerHTML);
  }
});
whenReady(keepFresh);
