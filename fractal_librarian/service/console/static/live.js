// Keeps a page up to date: fetches it again, and replaces each `data-live` element that changed.
// Without this script, reloading the page does the same.

import { restore } from "./drafts.js";

const regions = (page) => [...page.querySelectorAll("[data-live]")];
const contentOf = (region) => region.innerHTML.replaceAll(/name="form_key" value="[^"]*"/g, "");
const shown = new Map(regions(document).map((region) => [region.id, contentOf(region)]));

function replace(region, fresh) {
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  const selection = getSelection();
  const selected = !selection.isCollapsed && region.contains(selection.anchorNode);
  if (selected || focused?.matches("input, textarea, select")) return;
  shown.set(region.id, contentOf(fresh));
  const opened = [...region.querySelectorAll("details[open] > summary")].map((s) => s.textContent);
  region.replaceChildren(...fresh.childNodes);
  for (const summary of region.querySelectorAll("summary")) {
    if (opened.includes(summary.textContent)) summary.parentNode.open = true;
  }
  // Only a link gets the focus back. A button in the same place might now act on something else.
  if (focused?.href) [...region.querySelectorAll("a")].find((a) => a.href === focused.href)?.focus({ preventScroll: true });
  restore();
  // A click that was aimed at the old content must not approve whatever has taken its place.
  for (const button of region.querySelectorAll("button:enabled")) {
    button.disabled = true;
    setTimeout(() => (button.disabled = false), 1000);
  }
}

async function refresh() {
  const reply = await fetch(location.href, { headers: { "X-Refresh": "1" } });
  if (reply.redirected || !reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const fresh of regions(page)) {
    const region = document.getElementById(fresh.id);
    if (region && contentOf(fresh) !== shown.get(fresh.id)) replace(region, fresh);
  }
}

async function poll() {
  if (!document.hidden) {
    const answered = await refresh().then(() => true, () => false);
    document.getElementById("stale").hidden = answered;
  }
  setTimeout(poll, document.querySelector("[data-running]") ? 1000 : 3000);
}

if (document.querySelector("main [data-live]")) setTimeout(poll, 1000);
