// Sends files to the server as one stream, a chunk at a time, so that neither side holds a whole file.
"use strict";

function refusal({ status }) {
  if (status === 401) return new Error("the server has a new token; open the URL that it printed");
  return new Error(status === 500 ? "a bug in stallscope; the server printed the details" : `the server answered ${status}`);
}

async function api(method, path, body, options = {}) {
  const response = await fetch(`_api/${path}`, { method, body, ...options });
  const reply = await response.json().catch(() => null);
  if (!reply) throw refusal(response);
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

function answerTo(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

const activity = {
  box: document.getElementById("activity"),
  show(title, text, share, label, onClick) {
    const [heading, bar, status, link, button] = this.box.children;
    [heading.textContent, status.textContent, button.textContent, button.onclick] = [title, text, label, onClick];
    [this.box.hidden, bar.hidden, bar.value, button.hidden] = [false, share === null, share ?? 0, !label];
    link.hidden = true;
    this.box.classList.remove("bad");
    this.kind = "work";
  },
  // What is over stays until it is closed, or until another page is shown.
  tell(title, text, label, href) {
    this.show(title, text, null, "Close", () => this.hide());
    const link = this.box.querySelector(".primary");
    [link.hidden, link.textContent, link.onclick] = [!href, label, () => navigation.go(href)];
    this.kind = "over";
  },
  fail(title, error) {
    const reason = error instanceof TypeError ? "the server cannot be reached, or a file to be sent has changed" : error.message;
    this.tell(title, `Failed: ${reason}.`);
    this.box.classList.add("bad");
  },
  hide(kind = this.kind) {
    if (kind === this.kind) this.box.hidden = true;
  },
};

const uploads = (() => {
  const ATTEMPTS = 3;
  const POLL_MS = 300;
  const FAILURE_MS = 5000;
  const NEVER_A_JOBS = /(^|\/)(\.git|site-packages|dist-packages|node_modules|__pycache__)\//;
  let current = null;
  let queue = Promise.resolve();
  let unsent = 0;
  let latest = null; // of the tasks that are followed, the one whose progress is shown
  const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

  const megabytes = (bytes) => (bytes / 1e6).toLocaleString("en", { maximumFractionDigits: bytes < 1e7 ? 1 : 0 });

  async function sendChunk(path, chunk, signal) {
    for (let attempt = 1; ; attempt++) {
      try {
        return await api("PUT", path, chunk, { signal });
      } catch (error) {
        if (!(error instanceof TypeError) || attempt === ATTEMPTS) throw error;
        await pause(500 * attempt);
      }
    }
  }

  // As on the command line, files are named relative to the folder if one folder is given.
  function named(entries) {
    const top = entries[0]?.[0].split("/")[0] ?? "empty folder";
    if (entries.every(([path]) => path.startsWith(`${top}/`))) {
      return [top, entries.map(([path, file]) => [path.slice(top.length + 1), file])];
    }
    return [entries.length > 1 ? `${top} and ${entries.length - 1} more` : top, entries];
  }

  // Reports on a task in the box at the bottom. The user stays on their page, unless they choose to leave it.
  async function follow(id, isWaiting = navigation.watchUser()) {
    for (latest = id; ; await pause(POLL_MS)) {
      const [task, href] = [await api("GET", `tasks/${id}`), `tasks/${id}`];
      const isShown = task.run && navigation.run() === task.run;
      if (isShown || (navigation.isFirstPage() && (task.run || task.error))) navigation.refresh();
      if (task.error) throw new Error(task.error);
      if (task.run) {
        const text = `${task.notice || "The diagnosis is ready."} ${task.warning}`;
        return activity.tell(task.name, text, "Open", isShown || (task.run === "*" && navigation.isFirstPage()) ? null : href);
      }
      if (task.jobs) {
        if (!isWaiting()) return activity.tell(task.name, `Are these ${task.jobs.toLocaleString("en")} jobs?`, "Choose", href);
        activity.hide();
        const answer = await ask(id, task.jobs, task.some);
        if (answer === "each") navigation.go(href);
        if (answer !== "one") return;
      }
      if (latest === id && !current) activity.show(task.name, task.percent < 100 ? "Reading" : "Analysing", (task.percent ?? 0) / 100);
    }
  }

  // `found` are pairs of a path and a file. They wait for earlier uploads. The answer is whether they arrived.
  function send(found, run) {
    const isWaiting = navigation.watchUser();
    unsent++;
    return (queue = queue.then(() => sendNow(found, run, isWaiting)).finally(() => unsent--));
  }

  // For a task that holds several jobs. The answer is "each", "one", "cancel", or nothing if it is put off.
  async function ask(id, jobs, some) {
    const dialog = document.getElementById("jobs-dialog");
    dialog.querySelector("span").textContent = Number(jobs).toLocaleString("en");
    dialog.querySelector("p").textContent = some;
    const answer = await answerTo(dialog);
    if (answer === "cancel") await api("DELETE", `tasks/${id}`);
    else if (answer) await api("PUT", `tasks/${id}`, JSON.stringify(answer === "each"));
    return answer;
  }

  async function sendNow(found, run, isWaiting) {
    const kept = found.filter(([path]) => !NEVER_A_JOBS.test(path));
    const [name, entries] = named(kept.sort(([one], [other]) => (one < other ? -1 : 1)));
    const whole = new Blob(entries.map(([, file]) => file));
    const stop = new AbortController();
    try {
      const files = entries.map(([path, file]) => [path.toWellFormed(), file.size]);
      current = await api("POST", "uploads", JSON.stringify({ name, files, run }));
      for (let sent = 0; sent < whole.size; sent += current.chunk) {
        const text = `Uploading, ${megabytes(sent)} of ${megabytes(whole.size)} MB`;
        const more = unsent > 1 ? `; ${unsent - 1} more to follow` : "";
        activity.show(name, text + more, sent / whole.size, "Cancel", () => stop.abort());
        await sendChunk(`uploads/${current.id}/${sent}`, whole.slice(sent, sent + current.chunk), stop.signal);
      }
      const { task } = await api("POST", `uploads/${current.id}`);
      current = null;
      activity.hide();
      if (run) await follow(task, isWaiting);
      else if (isWaiting() && unsent === 1) navigation.go(`tasks/${task}`);
      else follow(task, () => false).catch((error) => activity.fail(name, error));
      return true;
    } catch (error) {
      if (current) await api("DELETE", `uploads/${current.id}`).catch(() => {});
      if (stop.signal.aborted) activity.hide();
      else activity.fail(name, error);
      if (!stop.signal.aborted && unsent > 1) await pause(FAILURE_MS); // the next upload takes over the box
      return false;
    } finally {
      current = null;
    }
  }

  async function filesIn(entry) {
    if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((...settle) => entry.file(...settle))]];
    const [reader, found] = [entry.createReader(), []];
    for (let batch; (batch = await new Promise((...settle) => reader.readEntries(...settle))).length; ) {
      found.push(...(await Promise.all(batch.map(filesIn))).flat());
    }
    return found;
  }

  for (const input of document.querySelectorAll("input[type=file]")) {
    input.addEventListener("change", () => {
      const chosen = [...input.files].map((file) => [file.webkitRelativePath || file.name, file]);
      input.value = "";
      // A project's folder can also hold checkpoints, data and other jobs' logs.
      const wanted = chosen.filter(([path]) => input.id !== "source" || path.endsWith(".py"));
      if (wanted.length) send(wanted, navigation.run());
      else if (chosen.length) activity.fail(named(chosen)[0], new Error("it has no Python files"));
    });
  }
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.dataset.dropping = navigation.run() ? "Drop to add to this run" : "Drop to diagnose";
  });
  addEventListener("dragleave", (event) => event.relatedTarget || delete document.body.dataset.dropping);
  addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    delete document.body.dataset.dropping;
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const found = items.map((item) => {
      const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
      return entry ? filesIn(entry) : [[file.name, file]];
    });
    const run = navigation.run();
    Promise.all(found).then((lists) => send(lists.flat(), run), (error) => activity.fail("The dropped files", error));
  });
  addEventListener("beforeunload", (event) => (current || unsent > 1) && event.preventDefault());
  addEventListener("pagehide", () => {
    if (current) api("DELETE", `uploads/${current.id}?closed`, null, { keepalive: true });
  });

  return { send, follow, ask };
})();
