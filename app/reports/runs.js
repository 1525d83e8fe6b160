// The list of runs in a report on many jobs. Its search, filter and order are in the URL's fragment.
(() => {
  const box = document.getElementById("runs");
  const [form, body] = [box.querySelector("form"), box.querySelector("tbody")];
  const rows = [...body.rows].map((row) => ({ row, text: row.textContent.toLowerCase(), ...row.dataset }));
  const asked = () => new URLSearchParams(location.hash.startsWith("#runs?") ? location.hash.slice(6) : "");
  const orders = {
    name: (a, b) => a.text.localeCompare(b.text),
    cause: (a, b) => a.cause.localeCompare(b.cause),
    ended: (a, b) => (b.ended ?? "").localeCompare(a.ended ?? ""),
    cost: (a, b) => (b.cost ?? 0) - (a.cost ?? 0),
  };

  function show(wanted) {
    const words = (wanted.get("q") ?? "").toLowerCase().split(/\s+/);
    const filters = [...wanted].filter(([name, value]) => value && name !== "q" && name !== "sort");
    for (const each of rows) {
      const fits = filters.every(([name, value]) => (each[name] ?? "").split(" ").some((own) => value.split(",").includes(own)));
      each.row.hidden = !(fits && words.every((word) => `${each.text} ${each.host} ${each.words}`.includes(word)));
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
