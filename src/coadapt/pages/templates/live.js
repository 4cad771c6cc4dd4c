"use strict";

const PAUSE_MS = 2000;
const offline = document.getElementById("offline");

// The token arrives after the # of the printed address, which a browser sends to nobody.
function keepToken() {
  if (!location.hash.startsWith("#token=")) return;
  sessionStorage.setItem("token", location.hash.slice("#token=".length));
  history.replaceState(null, "", "/");
}

async function ask(path, options) {
  const response = await fetch(path, { signal: AbortSignal.timeout(30000), ...options }).catch(() => {
    throw new Error("coadapt ui does not answer, so this page may be out of date.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.text();
}

// The server has escaped everything in `html`. A section that is unchanged is left alone, and one that has
// changed keeps its folds as the reader left them.
const shown = new Map();
function show(html) {
  const fresh = document.createElement("template");
  fresh.innerHTML = html;
  for (const section of [...fresh.content.children]) {
    const old = document.getElementById(section.id);
    const beingCopied = !getSelection().isCollapsed && getSelection().containsNode(old, true);
    if (beingCopied || shown.get(section.id) === section.outerHTML) continue;
    shown.set(section.id, section.outerHTML);
    const folds = new Map([...old.querySelectorAll("details[id]")].map((fold) => [fold.id, fold.open]));
    for (const fold of section.querySelectorAll("details[id]")) fold.open = folds.get(fold.id) ?? fold.open;
    old.replaceWith(section);
  }
}

async function follow() {
  try {
    if (!document.hidden) {
      show(await ask("/run"));
      document.title = `${document.querySelector("h1").textContent.replace(/\.$/, "")} · coadapt`;
      show(await ask("/approvals"));
      offline.hidden = true;
    }
  } catch (error) {
    offline.textContent = error.message;
    offline.hidden = false;
  }
  setTimeout(follow, PAUSE_MS);
}

// The list can shift under the pointer, so the call is shown once more before it is approved.
async function approve({ target }) {
  const ticket = target.dataset.ticket;
  if (!ticket || !confirm(`Approve this call once?\n\n${target.previousElementSibling.textContent}`)) return;
  try {
    const headers = { Authorization: `Bearer ${sessionStorage.getItem("token") ?? ""}` };
    show(await ask(`/approvals/${encodeURIComponent(ticket)}`, { method: "POST", headers }));
  } catch (error) {
    alert(error.message);
  }
}

keepToken();
addEventListener("hashchange", keepToken);
addEventListener("click", approve);
for (const section of document.querySelectorAll("main > section")) shown.set(section.id, section.outerHTML);
follow();
