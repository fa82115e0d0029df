// Fetches the page again, and swaps the parts that have changed. The pages work without it.
"use strict";

const PAUSE_MS = 2000;
const TYPING_MS = 200;
const pulse = document.getElementById("pulse");
const parts = (page) => [...page.querySelectorAll("[data-live]")];
const outline = (page) => parts(page).map((part) => part.id).join();
// As the server sent them: the parts themselves change when someone types into a form.
const sent = new Map(parts(document).map((part) => [part.id, part.innerHTML]));

function inUse(part) {
  const focus = document.activeElement;
  const selection = getSelection();
  return (
    (part.contains(focus) && focus.matches("input, select")) ||
    (!selection.isCollapsed && selection.containsNode(part, true))
  );
}

function update(page) {
  const whole = outline(page) !== outline(document);
  for (const fresh of parts(page)) {
    const part = document.getElementById(fresh.id);
    const html = fresh.innerHTML;
    if (!whole && (sent.get(fresh.id) === html || inUse(part))) continue;
    sent.set(fresh.id, html);
    if (!whole) part.replaceWith(fresh);
  }
  if (whole) {
    document.title = page.title;
    document.querySelector("main").replaceWith(page.querySelector("main"));
  }
}

async function load() {
  const address = location.href;
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(15000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!page.querySelector("main")) throw new Error(response.statusText);
    if (address === location.href) update(page);
    pulse.className = "word good";
    pulse.textContent = "live";
  } catch {
    pulse.className = "word bad";
    pulse.textContent = "the controller does not answer";
  }
}

async function refresh() {
  if (!document.hidden) await load();
  setTimeout(refresh, PAUSE_MS);
}

// A field of such a form takes effect as it is typed, by way of the page's address.
let typing;
document.addEventListener("input", ({ target }) => {
  if (!target.matches("[data-instant] input")) return;
  clearTimeout(typing);
  typing = setTimeout(() => {
    const address = new URL(location.href);
    address.searchParams.set(target.name, target.value);
    history.replaceState(null, "", address);
    load();
  }, TYPING_MS);
});

setTimeout(refresh, PAUSE_MS);
