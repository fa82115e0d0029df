// Fetches the page again, and changes only what differs. The pages work without it.
"use strict";

const PAUSE_MS = 2000;
const TYPING_MS = 200;
const pulse = document.getElementById("pulse");

const role = (node) => [node.nodeName, node.id, node.getAttribute?.("class"), node.name].join();

// Elements are kept wherever they can be, since they hold scrolling, focus and what was typed.
function mend(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const chosen = node.matches("select") ? node.value : null;
  mendChildren(node, fresh);
  if (chosen !== null && [...node.options].some((o) => o.value === chosen)) node.value = chosen;
}

function mendChildren(parent, freshParent) {
  let next = parent.firstChild;
  const dropUntil = (kept) => {
    while (next !== kept) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
  };
  for (const fresh of [...freshParent.childNodes]) {
    let match = next;
    // Text matches only in place, or it would push elements out.
    while (match && role(match) !== role(fresh)) {
      match = fresh.nodeType === Node.ELEMENT_NODE ? match.nextSibling : null;
    }
    if (match) {
      dropUntil(match);
      next = match.nextSibling;
      mend(match, fresh);
    } else {
      parent.insertBefore(fresh, next);
    }
  }
  dropUntil(null);
}

function beat(trouble) {
  pulse.className = `word ${trouble ? "bad" : "good"}`;
  pulse.textContent = trouble || "live";
}

let knownLog;
function showEndOfNewLog() {
  const log = document.querySelector("#log pre");
  if (log && log !== knownLog) log.scrollTop = log.scrollHeight;
  knownLog = log;
}

async function load() {
  const address = location.href;
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(15000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const { trouble } = page.getElementById("pulse").dataset;
    if (address === location.href) {
      document.title = page.title;
      mend(document.querySelector("main"), page.querySelector("main"));
      showEndOfNewLog();
    }
    beat(trouble);
  } catch {
    beat("the controller does not answer");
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

beat(pulse.dataset.trouble);
showEndOfNewLog();
setTimeout(refresh, PAUSE_MS);
