// Keeps the parts marked data-live up to date. Nodes are patched in place, so focus, selection
// and open details survive. Forms lie outside those parts, so what was typed stays.
"use strict";

const PAUSE_MS = 2000;

function alike(old, fresh) {
  return old.nodeName === fresh.nodeName && (old.id || "") === (fresh.id || "");
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "disabled" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map((node) => node.id));
  for (const node of [...old.children]) if (node.id && !ids.has(node.id)) node.remove();
  const named = new Map([...old.children].map((node) => [node.id, node]));
  let place = old.firstChild;
  for (const node of wanted) {
    const match = node.id ? named.get(node.id) : place;
    if (match && alike(match, node)) {
      if (match === place) place = place.nextSibling;
      else old.insertBefore(match, place);
      patch(match, node);
    } else {
      old.insertBefore(node, place);
    }
  }
  while (place) {
    const next = place.nextSibling;
    place.remove();
    place = next;
  }
}

function show(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const focused = document.activeElement;
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) patch(part, fresh);
    else part.hidden = true;
  }
  if (focused?.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true }); // Moving a node takes its focus away.
  }
  // Signing in again in another tab changes the token that forms must send.
  const token = page.querySelector("[name=csrf]");
  if (token) for (const input of document.getElementsByName("csrf")) input.value = token.value;
  document.title = page.title;
  document.body.dataset.poll = page.body.dataset.poll || "";
}

async function refresh() {
  const began = performance.now();
  let status = 0;
  try {
    const signal = AbortSignal.timeout(60000);
    const response = await fetch(document.body.dataset.poll, { cache: "no-store", signal });
    if (response.redirected && response.ok) return location.assign(response.url);
    if (response.status === 200) show(await response.text());
    status = response.status;
  } catch {
    // The notice below says so.
  }
  document.getElementById("signed-out").hidden = status !== 401;
  document.getElementById("stale").hidden = [200, 401, 403, 404].includes(status);
  document.getElementById("gone").hidden = ![403, 404].includes(status);
  schedule(performance.now() - began);
}

// A page that is slow to make, or out of sight, is asked for less often.
function schedule(took) {
  if (!document.body.dataset.poll) return;
  const pause = Math.min(Math.max(PAUSE_MS, took * 4), 30000);
  const due = performance.now() + 30000;
  const tick = () => (document.hidden && performance.now() < due ? setTimeout(tick, 500) : refresh());
  setTimeout(tick, pause);
}

schedule(0);
