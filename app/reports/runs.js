// The list of runs in a report on many jobs. Its search, filter and order are in the URL's fragment.
(() => {
  const box = document.getElementById("runs");
  const [form, body] = [box.querySelector("form"), box.querySelector("tbody")];
  const rows = [...body.rows].map((row) => ({ row, text: row.textContent.toLowerCase(), ...row.dataset, ...row.querySelector("[data-keywords]").dataset }));
  const asked = () => new URLSearchParams(location.hash.startsWith("#runs?") ? location.hash.slice(6) : "");
  const orders = {
    name: (a, b) => a.text.localeCompare(b.text),
    cause: (a, b) => a.cause.localeCompare(b.cause),
    ended: (a, b) => (b.ended ?? "").localeCompare(a.ended ?? ""),
    cost: (a, b) => (b.cost ?? 0) - (a.cost ?? 0),
  };

  // As in app/run_search.py.
  const TERM = /(?:ranks? ?(?<rank>[0-9]{1,9})|(?<numbered>(?:gpu|xid) [0-9]+))\b|\S+(?: of \S+)?/g;
  function has(each, { 0: term, groups: { rank, numbered } }) {
    const text = `${each.text} ${each.host} ${each.words} ${each.keywords}`;
    const asANumber = rank || numbered ? new RegExp(`${term}(?![0-9])`) : null;
    const ranges = (each.ranks ?? "").split(",").map((range) => range.split("-").map((end) => parseInt(end)));
    if (rank) return ranges.some((ends) => ends[0] <= rank && rank <= ends.at(-1)) || asANumber.test(each.row.cells[0].textContent.toLowerCase());
    return asANumber ? asANumber.test(text) : text.includes(term.replace(/^[.,:;"']+|[.,:;"']+$/g, ""));
  }

  function show(wanted) {
    const terms = [...(wanted.get("q") ?? "").toLowerCase().replace(/\s+/g, " ").matchAll(TERM)];
    const filters = [...wanted].filter(([name, value]) => value && name !== "q" && name !== "sort");
    for (const each of rows) {
      const fits = filters.every(([name, value]) => (each[name] ?? "").split(" ").some((own) => value.split(",").includes(own)));
      each.row.hidden = !(fits && terms.every((term) => has(each, term)));
    }
    body.append(...rows.toSorted(orders[wanted.get("sort")] ?? (() => 0)).map((each) => each.row));
    const shown = rows.filter((each) => !each.row.hidden).length;
    box.querySelector("[role=status]").textContent = `${shown} of ${rows.length} ${filters.map((f) => f.join(": ")).join(", ")}`;
  }

  function follow() {
    if (!location.hash.startsWith("#runs?")) return show(asked());
    for (const control of form.elements) control.value = asked().get(control.name) ?? "";
    show(asked());
    box.scrollIntoView();
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    const wanted = asked();
    wanted.set(target.name, target.value);
    history.replaceState(null, "", `#runs?${wanted}`);
    show(wanted);
  });
  addEventListener("hashchange", () => location.hash.startsWith("#runs?") && follow());
  follow();
})();
