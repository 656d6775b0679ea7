// Keyboard shortcuts, and choosing several reviews. No key alone decides anything.
"use strict";

{
  const find = (selector) => document.querySelector(selector);

  const move = (by) => {
    const links = [...document.querySelectorAll(".inbox .asked > a, a.about")];
    const item = document.activeElement.closest("li, tr") ?? find(".inbox :target");
    const at = links.findIndex((link) => item?.contains(link));
    links[Math.min(Math.max(at + by, 0), links.length - 1)]?.focus();
  };

  const open = (name, control) => {
    const pane = find(`#pane-${name}`);
    if (!pane) return;
    pane.open = true;
    pane.querySelector(control)?.focus();
  };

  const KEYS = {
    j: () => move(1),
    k: () => move(-1),
    x: () => document.activeElement.closest("li")?.querySelector("[name=pick]")?.click(),
    a: () => open("approve", "button"),
    e: () => open("edit", "input:not([type=hidden]), textarea, select"),
    r: () => open("reject", "textarea"),
    n: () => find("#next")?.click(),
    i: () => location.assign(find("#back")?.href ?? document.body.dataset.home),
    "/": () => find("#q").select(),
    "?": () => {
      find("#keys").open = true;
      find("#keys summary").focus();
    },
  };

  const on = find("#keys-on");
  if (on) {
    find("#keys").hidden = false;
    on.checked = localStorage.getItem("stepwell-keys") !== "off";
    on.addEventListener("change", () => localStorage.setItem("stepwell-keys", on.checked ? "on" : "off"));
    document.addEventListener("keydown", (event) => {
      const typing = event.target.matches("textarea, select, input:not([type=checkbox])");
      if (!on.checked || typing || event.ctrlKey || event.metaKey || event.altKey) return;
      if (!Object.hasOwn(KEYS, event.key)) return;
      event.preventDefault();
      KEYS[event.key]();
    });
  }

  // Only reviews of one tool go together.
  find("#picks")?.addEventListener("change", () => {
    const tool = find("[name=pick]:checked")?.dataset.tool;
    for (const box of document.getElementsByName("pick")) {
      box.disabled = tool !== undefined && box.dataset.tool !== tool;
    }
  });
}
