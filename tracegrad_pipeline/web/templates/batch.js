// Keeps a batch's page current without reloading it, so that what is open, focused or scrolled to stays so.
"use strict";

const PAUSE_MS = 1000;
const partsOf = (page) => new Map([...page.querySelectorAll("[data-part]")].map((part) => [part.dataset.part, part]));
// As the server sent them, which the elements no longer show once something in them has been opened.
const sent = new Map([...partsOf(document)].map(([name, part]) => [name, part.outerHTML]));
const trouble = document.getElementById("trouble");
let unreadable = false;

async function load(url, options) {
  const response = await fetch(url, options);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function replace(old, fresh) {
  const buttons = (part) => [...part.querySelectorAll("button")];
  const focused = buttons(old).find((button) => button === document.activeElement);
  const opened = [...old.querySelectorAll("details")];
  fresh.querySelectorAll("details").forEach((details, index) => {
    if (opened[index]?.open) details.replaceWith(opened[index]);
  });
  old.replaceWith(fresh);
  buttons(fresh).find((button) => button.textContent === focused?.textContent)?.focus({ preventScroll: true });
}

function show(page, afterAction) {
  const current = partsOf(document);
  const fresh = partsOf(page);
  // What went wrong with an action stays until the next one. Why the page cannot be read stays only until it can.
  if (afterAction || !fresh.size || unreadable) {
    trouble.replaceChildren(...page.querySelectorAll("#trouble > *, main > .alert"));
  }
  unreadable = !fresh.size;
  for (const [name, part] of fresh) {
    if (sent.get(name) === part.outerHTML) continue;
    sent.set(name, part.outerHTML);
    replace(current.get(name), part);
  }
  document.title = page.title;
}

function setLost(lost) {
  document.getElementById("lost").hidden = !lost;
  document.querySelector("main").classList.toggle("lost", lost);
}

// Counts actions as they begin and end. A refresh that overlapped one may be older than what the action showed.
let actions = 0;
let queue = Promise.resolve();

async function follow() {
  const url = document.querySelector("[data-follow]").dataset.follow;
  const before = actions;
  if (url && !document.hidden) {
    try {
      const page = await load(url);
      if (actions === before) show(page, false);
      setLost(false);
    } catch {
      setLost(true);
    }
  }
  setTimeout(follow, PAUSE_MS);
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  const body = new URLSearchParams(new FormData(form, event.submitter));
  form.ariaBusy = "true";
  actions++;
  // One at a time, so that of two quick marks the later one wins.
  queue = queue.then(async () => {
    try {
      show(await load(form.action, { method: "POST", body }), true);
      setLost(false);
    } catch {
      setLost(true);
    }
    form.ariaBusy = null;
    actions++;
  });
});

// The store keeps only the beginning of a very long answer. If the rest cannot be fetched, the link stays and says why.
document.addEventListener("toggle", async (event) => {
  const link = event.target.open && event.target.querySelector("a.rest");
  const whole = link && (await load(link.href).catch(() => null))?.getElementById("whole");
  if (whole) {
    event.target.querySelector(".text").textContent = whole.textContent;
    link.remove();
  }
}, true);

setTimeout(follow, PAUSE_MS);
