// The URL is the page's whole state. Links, forms and charts change it, and Dash draws what it names.
"use strict";

const navigation = (() => {
  const POLL_MS = 400;
  const root = document.baseURI;
  document.querySelector("base").href = root; // a relative base would move with each pushState
  let serial = 0;
  let arrival = null; // what to do once the page that was asked for is drawn
  let poll = null;

  const relative = (url) => url.href.slice(root.length).split("#")[0];
  const here = () => new URL(location.href);
  const page = () => document.getElementById("page");
  const tell = (store, url) => dash_clientside.set_props(store, { data: { url: relative(url), serial: ++serial } });

  function draw() {
    clearTimeout(poll);
    poll = null;
    const focused = document.activeElement?.closest("#page") && document.activeElement.name;
    arrival = { old: page().querySelector("main"), focused, scroll: scrollY };
    document.body.classList.add("loading");
    tell("page-url", here());
  }

  function go(href, replace = false) {
    const url = new URL(href, root);
    const isSamePage = url.pathname === location.pathname;
    history[replace || url.href === location.href ? "replaceState" : "pushState"](null, "", url);
    draw();
    if (!isSamePage) arrival.scroll = 0;
  }

  function zoomTo(url) {
    history.replaceState(null, "", url);
    url.searchParams.set("zooming", "1");
    tell("region-url", url);
  }

  function submit(form) {
    const url = here();
    for (const name of form.dataset.resets.split(" ")) url.searchParams.delete(name);
    for (const [name, value] of new FormData(form)) {
      if (value) url.searchParams.set(name, value);
      else url.searchParams.delete(name);
    }
    if (form.closest("#region")) zoomTo(url);
    else go(url);
  }

  function afterDrawing() {
    const main = page()?.querySelector("main");
    if (!main) return;
    if (arrival && main !== arrival.old) {
      document.title = main.dataset.title;
      document.body.classList.remove("loading");
      scrollTo(0, arrival.scroll);
      main.querySelector(".line.focus")?.scrollIntoView({ block: "center" });
      if (arrival.focused) document.getElementsByName(arrival.focused)[0]?.focus({ preventScroll: true });
      arrival = null;
    }
    if (arrival) return;
    const onward = main.querySelector("[data-go]");
    if (onward) go(onward.dataset.go, true);
    else keepPolling();
  }

  function keepPolling() {
    if (poll || !page().querySelector("[data-poll]")) return;
    poll = setTimeout(() => {
      poll = null;
      if (page().querySelector("[data-poll]") && !page().querySelector("#region[data-dash-is-loading]")) {
        tell("region-url", here());
      }
      keepPolling();
    }, POLL_MS);
  }

  document.addEventListener("click", (event) => {
    const link = event.target.closest("#page a[href]:not([download])");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (link.dataset.region) zoomTo(new URL(link.href));
    else go(link.href);
  });
  document.addEventListener("submit", (event) => {
    if (!event.target.matches(".controls")) return;
    event.preventDefault();
    submit(event.target);
  });
  document.addEventListener("change", (event) => event.target.matches(".controls select") && submit(event.target.form));
  addEventListener("popstate", draw);

  // Dash tells only the console when it cannot get a page.
  const plainFetch = window.fetch;
  window.fetch = (url, options) => {
    const answer = plainFetch(url, options);
    const report = (error) => activity.fail("This page", error);
    if (String(url).includes("_dash-update")) answer.then((response) => response.ok || report(refusal(response)), report);
    return answer;
  };

  const changed = () => dash_clientside.callback_context.triggered.filter((each) => each.value);
  window.dash_clientside = Object.assign(window.dash_clientside ?? {}, {
    stallscope: {
      start() {
        // The cookie is set by now, and the token should not be in the address bar or the history.
        const onward = new URL(here().searchParams.get("next") ?? location.href, root);
        onward.searchParams.delete("token");
        new MutationObserver(afterDrawing).observe(document.body, { childList: true, subtree: true });
        setTimeout(() => go(onward.href.startsWith(root) ? onward : root, true));
      },
      follow() {
        const href = changed()[0]?.value.points[0].customdata;
        if (typeof href === "string") setTimeout(() => go(href));
      },
      zoom() {
        const change = changed().find((each) => each.prop_id.includes("spans"))?.value ?? {};
        if (!("xaxis.range[0]" in change) && !change["xaxis.autorange"]) return;
        const url = here();
        for (const name of ["from", "to", "at"]) url.searchParams.delete(name);
        if (!change["xaxis.autorange"]) {
          url.searchParams.set("from", change["xaxis.range[0]"].toFixed(6));
          url.searchParams.set("to", change["xaxis.range[1]"].toFixed(6));
        }
        setTimeout(() => zoomTo(url));
      },
    },
  });

  return { go, draw };
})();
