// What every page does: the theme, keys, copying, and cutting long text.
// The scripts are served as one, in the order of assets.py, and run before the body is read.
"use strict";

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const whenReady = (action) => document.addEventListener("DOMContentLoaded", action);

/** Handle an event on whatever matches `selector`, now or later. */
function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  });
}

// A browser may refuse storage, above all to a file on disk. The theme is then not remembered.
const THEME = "backtrail-theme";
try {
  if (localStorage[THEME]) document.documentElement.dataset.theme = localStorage[THEME];
} catch {}

on("click", "[data-theme-switch]", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  try {
    localStorage[THEME] = dataset.theme;
  } catch {}
});

// The selected step may have changed the address since the link was written.
on("click", "[data-language]", (link) => {
  const address = new URL(location);
  address.searchParams.set("lang", link.dataset.language);
  link.href = address;
});

on("change", "[data-submits]", (control) => control.form.requestSubmit());

document.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});

document.documentElement.classList.toggle("on-windows", navigator.userAgent.includes("Windows"));

on("click", "[data-copy]", async (button) => {
  const code = button.previousElementSibling;
  // A page served over plain HTTP from another machine has no clipboard API.
  if (navigator.clipboard) await navigator.clipboard.writeText(code.textContent);
  else getSelection().selectAllChildren(code), document.execCommand("copy");
  button.dataset.label ??= button.textContent;
  button.textContent = button.dataset.done;
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
});

/** Cut each long text in `within`, unless the cut would hide evidence. */
function clampLongText(within) {
  const tooLong = all(".clamp:not(.clamped)", within).filter((text) => {
    const limit = parseInt(getComputedStyle(text).getPropertyValue("--clamp")) || 260;
    const top = text.getBoundingClientRect().top;
    const hidesEvidence = all("mark, ins, del", text).some((mark) => mark.getBoundingClientRect().top - top > limit - 40);
    return text.scrollHeight > limit + 60 && !hidesEvidence;
  });
  for (const text of tooLong) {
    const button = Object.assign(document.createElement("button"), { className: "unclamp", type: "button" });
    button.textContent = text.closest("[data-more]").dataset.more;
    text.classList.add("clamped");
    text.after(button);
  }
}

on("click", ".unclamp", (button) => {
  button.previousElementSibling.classList.remove("clamp", "clamped");
  button.remove();
});

function allowComparing() {
  const button = one("#compare");
  if (button) button.disabled = all("#ticked :checked").length !== 2;
}
on("change", "#ticked", allowComparing);
addEventListener("pageshow", allowComparing);

function focusItem(by) {
  const items = all("[data-item]");
  const at = items.indexOf(document.activeElement);
  items[at < 0 ? 0 : at + by]?.focus();
}

/** Keys that do more than press the control which names them in `data-key`. A handler may decline. */
const keys = { j: () => focusItem(1), k: () => focusItem(-1) };

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input:not([type=checkbox]), textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const key = event.key === "=" ? "+" : event.key;
  const control = all("[data-key]").find((each) => each.dataset.key === key);
  if (control) control.matches("input") ? control.focus() : control.click();
  else if (!keys[key] || keys[key](event) === false) return;
  event.preventDefault();
});

whenReady(() => clampLongText(document));
