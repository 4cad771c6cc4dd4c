"use strict";

const PAUSE_MS = 1000;
const address = location.pathname + location.search;
const tab = { title: document.title, waiting: 0 };
const troubles = new Map();

function entitle(change) {
  Object.assign(tab, change);
  document.title = (tab.waiting ? `(${tab.waiting}) Approval needed · ` : "") + tab.title;
}

// The server has escaped everything in a page, and a parsed document runs nothing.
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

async function ask(path, options) {
  const silent = () => {
    throw new Error("coadapt ui does not answer, so this page may be out of date.");
  };
  const response = await fetch(path, { signal: AbortSignal.timeout(30000), ...options }).catch(silent);
  const text = await response.text().catch(silent);
  if (response.ok) return text;
  const isPage = response.headers.get("Content-Type")?.startsWith("text/html");
  throw new Error(isPage ? parse(text).getElementById("error").textContent : text);
}

// Calls `show` with the page at `path` each time that it has changed. Asking takes at most a tenth of the time.
async function follow(path, show, isWanted = () => true) {
  let shown;
  for (;;) {
    const began = performance.now();
    try {
      const html = isWanted() ? await ask(path) : shown;
      if (html !== shown) show(parse(html));
      shown = html;
      troubles.delete(path);
    } catch (error) {
      troubles.set(path, error.message);
    }
    const [offline, trouble] = [document.getElementById("offline"), [...new Set(troubles.values())].join(" ")];
    if (offline.textContent !== trouble) offline.textContent = trouble;
    offline.hidden = !trouble;
    const pause = Math.min(Math.max(PAUSE_MS, 10 * (performance.now() - began)), 10 * PAUSE_MS);
    await new Promise((resume) => setTimeout(resume, pause));
  }
}

// Folds are put back before the browser restores the scroll, so that Back and reload end where the reader was.
function keepFolds() {
  const folds = JSON.parse(sessionStorage.getItem(address)) ?? {};
  for (const fold of document.querySelectorAll("details[id]")) fold.open = folds[fold.id] ?? fold.open;
  const store = ({ target }) => sessionStorage.setItem(address, JSON.stringify(Object.assign(folds, { [target.id]: target.open })));
  addEventListener("toggle", store, true);
}

function showPage(page) {
  morph(document.querySelector("main"), page.querySelector("main"));
  morph(document.querySelector("nav"), page.querySelector("nav"));
  entitle({ title: page.title });
}

keepFolds();
if (!document.querySelector("main[data-still]")) follow(address, showPage, () => !document.hidden);
