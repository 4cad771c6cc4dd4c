"use strict";

// Only what was changed is sent, so that a right answer in JSON does not come back as a text.
function sendFeedback(event) {
  event.preventDefault();
  const { score, reference, comment } = event.target.elements;
  const changed = (field) => (field.value === field.defaultValue ? null : field.value);
  const said = { score: JSON.parse(score.value || "null"), reference: changed(reference), comment: changed(comment) };
  post("/feedback", JSON.stringify({ id: event.target.dataset.id, ...said }));
}

document.getElementById("feedback")?.addEventListener("submit", sendFeedback);
