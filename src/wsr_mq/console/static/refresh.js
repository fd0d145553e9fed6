// Keeps #live current. The search box lies outside it, so what is typed there stays.
"use strict";

const EVERY = 5000; // milliseconds
const PATIENCE = 15000;
const live = document.getElementById("live");
const stale = document.getElementById("stale");

function sameLinks(href) {
  return [...live.querySelectorAll("a[href]")].filter((link) => link.getAttribute("href") === href);
}

function show(page) {
  const fresh = page.getElementById("live");
  if (fresh.innerHTML !== live.innerHTML) {
    const selection = getSelection();
    if (!selection.isCollapsed && live.contains(selection.anchorNode)) return; // someone is copying
    const href = live.contains(document.activeElement) && document.activeElement.getAttribute("href");
    const place = sameLinks(href).indexOf(document.activeElement);
    const { scrollX, scrollY } = window;
    live.replaceChildren(...fresh.childNodes);
    const links = sameLinks(href);
    (links[place] ?? links[0])?.focus({ preventScroll: true });
    scrollTo(scrollX, scrollY);
  }
  document.getElementById("updated").textContent = page.getElementById("updated").textContent;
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
  setTimeout(keepRefreshing, EVERY);
}

setTimeout(keepRefreshing, EVERY);
