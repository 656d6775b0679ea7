// Keeps what was typed in a review's forms, in this tab, across Back and a change of language.
"use strict";

{
  const forms = document.querySelector("[data-draft]");
  const key = `stepwell-draft ${forms?.dataset.draft}`;
  if (forms) {
    const fields = [...forms.querySelectorAll("textarea, select, input[type=text]")];
    const panes = [...forms.querySelectorAll("details")];
    const draft = JSON.parse(sessionStorage.getItem(key));
    if (draft && !document.querySelector("[role=alert]")) {
      for (const field of fields) field.value = draft.values[field.id] ?? field.value;
      for (const pane of panes) if (pane.id === draft.pane) pane.open = true;
    }
    forms.addEventListener("input", (event) => {
      const values = Object.fromEntries(fields.map((field) => [field.id, field.value]));
      sessionStorage.setItem(key, JSON.stringify({ values, pane: event.target.closest("details").id }));
    });
  }
  document.querySelector("[action$='/sign-out']")?.addEventListener("submit", () => sessionStorage.clear());
}
