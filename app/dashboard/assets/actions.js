// What the buttons do.
"use strict";

(() => {
  const MOST_NAMES = 5;

  // `runs` are pairs of an id and a name.
  async function deleteRuns(runs) {
    const dialog = document.getElementById("delete-dialog");
    const [names, more] = [runs.slice(0, MOST_NAMES).map(([, name]) => name), runs.length - MOST_NAMES];
    dialog.querySelector("h2").textContent = `Delete ${runs.length === 1 ? "this run" : `${runs.length.toLocaleString("en")} runs`}?`;
    dialog.querySelector("b").textContent = names.join(", ") + (more > 0 ? ` and ${more.toLocaleString("en")} more` : "");
    if (!(await answerTo(dialog))) return;
    await api("DELETE", "runs", JSON.stringify(runs.map(([id]) => id)));
    navigation.toFirstPage();
  }

  const actions = {
    "choose-files": () => document.getElementById("files").click(),
    "choose-folder": () => document.getElementById("folder").click(),
    "choose-source": () => document.getElementById("source").click(),
    skip: () => document.querySelector("#runs input").focus(),
    async paste() {
      const dialog = document.getElementById("paste-dialog");
      const area = dialog.querySelector("textarea");
      dialog.querySelector("[value=add]").hidden = !navigation.run();
      const answer = await answerTo(dialog);
      const pasted = [["pasted.log", new Blob([area.value])]];
      if (answer && (await uploads.send(pasted, answer === "add" ? navigation.run() : null))) area.value = "";
    },
    async sample({ name }) {
      navigation.go((await api("POST", `samples/${name}`)).page);
    },
    async remove({ run }) {
      const dialog = document.getElementById("remove-dialog");
      const [select, path] = [dialog.querySelector("select"), `runs/${encodeURIComponent(run)}/files`];
      select.replaceChildren(...(await api("GET", path)).reverse().map((name) => new Option(name, name)));
      if (await answerTo(dialog)) await uploads.follow((await api("DELETE", path, JSON.stringify(select.value))).task);
    },
    async rename({ run, name }) {
      const dialog = document.getElementById("rename-dialog");
      const input = dialog.querySelector("input");
      input.value = name;
      if (!(await answerTo(dialog))) return;
      await api("PUT", `runs/${encodeURIComponent(run)}/name`, JSON.stringify(input.value));
      navigation.refresh();
    },
    select: (_, box) => (box.ariaChecked = box.ariaChecked !== "true"),
    delete: ({ run, name }) => deleteRuns([[run, name]]),
    "delete-selected": () =>
      deleteRuns([...document.querySelectorAll("#runs [aria-checked=true]")].map(({ dataset }) => [dataset.run, dataset.name])),
    "delete-all": async () => deleteRuns(Object.entries(await api("GET", `runs${location.search}`))),
    async ask({ task, jobs, some }) {
      const answer = await uploads.ask(task, jobs, some);
      if (answer === "cancel") navigation.toFirstPage();
      else if (answer) navigation.refresh();
    },
    async dismiss({ task }) {
      await api("DELETE", `tasks/${task}`);
      navigation.toFirstPage();
    },
    theme() {
      const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
      const style = document.documentElement.style;
      style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
      localStorage.setItem("stallscope-theme", style.colorScheme === system ? "" : style.colorScheme);
    },
  };

  document.documentElement.style.colorScheme = localStorage.getItem("stallscope-theme") ?? "";
  document.addEventListener("click", async (event) => {
    const button = event.target.closest("[data-action]");
    try {
      if (button) await actions[button.dataset.action](button.dataset, button);
    } catch (error) {
      activity.fail(button.dataset.name ?? button.textContent, error);
    }
  });
})();
