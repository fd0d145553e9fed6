// Comforts for the forms of changes, which all work without them.
"use strict";

(() => {
  const progress = document.getElementById("progress");
  const body = document.getElementById("body");
  const position = document.getElementById("problem")?.dataset.position;

  async function showProgress() {
    try {
      const report = await (await fetch(progress.dataset.address)).json();
      if (report.confirmed) {
        Object.assign(progress.querySelector("progress"), { max: report.confirmed, value: report.done });
        const [done, all] = [report.done, report.confirmed].map((count) => count.toLocaleString("en"));
        progress.querySelector("span").textContent = `${done} of ${all} done`;
      }
    } catch {
      // The answer to the form itself says what went wrong.
    }
    setTimeout(showProgress, 500);
  }

  progress?.closest("form").addEventListener("submit", () => {
    if (progress.hidden) setTimeout(showProgress, 300);
    progress.hidden = false;
  });

  // An application's login page, or a console that is down, cannot hand an edit back. So the tab keeps it
  // until the console's next page, which takes it up if it is the same form.
  const draft = JSON.parse(sessionStorage.getItem("wsr_mq draft"));
  sessionStorage.removeItem("wsr_mq draft");
  const form = document.querySelector("main form[method=post][action]");
  if (form) {
    const address = form.getAttribute("action");
    const fields = [...form.querySelectorAll("textarea, input:not([type]), input[type=number]")];
    if (draft && draft.address === address) {
      for (const field of fields) field.value = draft.typed[field.name] ?? field.value;
    }
    form.addEventListener("submit", () => {
      const typed = Object.fromEntries(fields.map((field) => [field.name, field.value]));
      sessionStorage.setItem("wsr_mq draft", JSON.stringify({ address, typed }));
    });
  }

  if (body && position) {
    const before = [...body.value].slice(0, Number(position)).join(""); // Python counts code points
    const line = before.split("\n").length;
    body.focus();
    body.setSelectionRange(before.length, before.length);
    body.scrollTop = (line - body.rows / 2) * parseFloat(getComputedStyle(body).lineHeight);
  }
})();
