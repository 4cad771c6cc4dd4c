"use strict";

const [approvals, dialog, answered] = ["approvals", "confirm", "answered"].map((id) => document.getElementById(id));

// The token arrives after the # of the printed address, which a browser sends to nobody.
function keepToken() {
  if (!location.hash.startsWith("#token=")) return;
  sessionStorage.setItem("token", location.hash.slice("#token=".length));
  history.replaceState(null, "", address);
}

function showCalls(page) {
  morph(approvals, page.getElementById("approvals"));
  entitle({ waiting: Number(approvals.dataset.waiting) });
}

// The list can shift under the pointer, so the call is shown once more before it is answered.
function isConfirmed(button) {
  document.getElementById("question").textContent = button.dataset.question;
  document.getElementById("subject").replaceChildren(button.closest(".call").querySelector(".subject").cloneNode(true));
  document.getElementById("yes").textContent = button.textContent;
  dialog.returnValue = "";
  dialog.showModal();
  dialog.scrollTop = 0;
  return new Promise((decide) => (dialog.onclose = () => decide(dialog.returnValue === "yes")));
}

async function post(path, body) {
  try {
    const headers = { Authorization: `Bearer ${sessionStorage.getItem("token") ?? ""}` };
    answered.textContent = await ask(path, { method: "POST", headers, body });
    answered.className = "callout good";
  } catch (error) {
    answered.textContent = error.message;
    answered.className = "callout bad";
  }
  answered.focus();
}

async function answer({ target }) {
  if (target.dataset.post && (await isConfirmed(target))) await post(target.dataset.post);
}

keepToken();
addEventListener("hashchange", keepToken);
approvals.addEventListener("click", answer);
follow("/approvals", showCalls);
