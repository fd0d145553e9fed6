// Keeps #live current. The search box lies outside it, so what is typed there stays.
"use strict";

const EVERY = 5000; // milliseconds, unless #live says otherwise in data-every, where 0 means no more
const PATIENCE = 15000;
const live = document.getElementById("live");
const stale = document.getElementById("stale");
let every = Number(live.dataset.every ?? EVERY);

// What an element that can have the focus is known by, from one version of the page to the next.
function label(element) {
  return element.getAttribute("href") ?? element.getAttribute("aria-label") ?? element.textContent;
}

function labelled(wanted) {
  return [...live.querySelectorAll("a[href], button, summary, [tabindex]")].filter((each) => label(each) === wanted);
}

function show(page) {
  const fresh = page.getElementById("live");
  if (fresh.innerHTML !== live.innerHTML) {
    const selection = getSelection();
    if (!selection.isCollapsed && live.contains(selection.anchorNode)) return; // someone is copying
    const focused = live.contains(document.activeElement) ? label(document.activeElement) : null;
    const place = labelled(focused).indexOf(document.activeElement);
    const { scrollX, scrollY } = window;
    live.replaceChildren(...fresh.childNodes);
    const alike = labelled(focused);
    (alike[place] ?? alike[0])?.focus({ preventScroll: true });
    scrollTo(scrollX, scrollY);
  }
  every = Number(fresh.dataset.every ?? EVERY);
  document.title = page.title;
  document.getElementById("updated")?.replaceChildren(page.getElementById("updated").textContent);
}

function warn(text) {
  if (stale.textContent === text) return; // a screen reader would say it again
  stale.textContent = text;
  stale.className = text && "notice warn";
  live.classList.toggle("stale", Boolean(text));
}

async function refresh() {
  try {
    const answer = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(PATIENCE) });
    const signedOut = answer.status === 401 || answer.type === "opaqueredirect"; // to an application's login page
    if (signedOut) return warn("Could not update: your sign-in has ended. Reload the page to sign in.");
    if (!answer.ok) return warn(`Could not update: the console answered HTTP ${answer.status}. Still trying.`);
    show(new DOMParser().parseFromString(await answer.text(), "text/html"));
    warn("");
  } catch {
    warn("Could not update: the console does not answer. Still trying.");
  }
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  if (every) setTimeout(keepRefreshing, every);
}

setTimeout(keepRefreshing, every);
