// The URL is the page's whole state. Links, forms and charts change it, and Dash draws what it names.
"use strict";

const navigation = (() => {
  const POLL_MS = 400;
  const RETRY_MS = 2000;
  const root = document.baseURI;
  document.querySelector("base").href = root; // a relative base would move with each pushState
  let serial = 0;
  let arrival = null; // what to do once the page that was asked for is drawn
  let poll = null;
  let retry = null;
  let drawnFrom = null; // a zoom changes the URL, and draws only the region again
  let firstPage = root; // as it was last shown, with its search and filters
  let moves = 0; // how often the user has followed a link or typed
  const asked = new Set();
  history.scrollRestoration = "manual";

  const relative = (url) => url.href.slice(root.length).split("#")[0];
  const here = () => new URL(location.href);
  const page = () => document.getElementById("page");
  const tell = (store, url) => dash_clientside.set_props(store, { data: { url: relative(url), serial: ++serial } });
  const run = () => document.querySelector(".run-name")?.dataset.run;
  const isFirstPage = () => location.pathname === new URL(root).pathname;
  const rememberScroll = () => arrival || history.replaceState({ scroll: scrollY }, "");

  // A selector by which a control is found again on the new page.
  function selectorOf(control) {
    const marks = ["name", "data-action", "data-run", "data-stop"].filter((name) => control?.hasAttribute(name));
    return marks.map((name) => `[${name}="${CSS.escape(control.getAttribute(name))}"]`).join("");
  }
  const focused = () => selectorOf(document.activeElement?.closest("#page :is([name], [data-action], [data-stop])"));

  // `result` selects what to bring into view.
  function draw(scroll = scrollY, result = null, keepsInput = false) {
    clearTimeout(poll);
    poll = null;
    arrival = { old: page().querySelector("main"), focused: focused(), scroll, result };
    arrival.inputs = keepsInput ? [...page().querySelectorAll("input[name], [role=checkbox]")] : [];
    drawnFrom = here();
    if (isFirstPage()) firstPage = location.href;
    document.body.classList.add("loading");
    tell("page-url", here());
  }

  // Draw the page again under the user's hands. A page that is on its way is asked for again instead.
  const refresh = () => (arrival ? draw(arrival.scroll, arrival.result, arrival.inputs.length > 0) : draw(scrollY, null, true));
  const toFirstPage = () => (isFirstPage() ? refresh() : go(firstPage));

  // What was typed or ticked, and not yet sent, goes from a control of the old page to the same one on the new.
  function carryOver(old) {
    const control = page().querySelector(selectorOf(old));
    if (!control) return;
    if (old.role === "checkbox") return (control.ariaChecked = old.ariaChecked);
    Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value").set.call(control, old.value); // past React's own setter
    control.dispatchEvent(new Event("input", { bubbles: true }));
    control.setSelectionRange(old.selectionStart, old.selectionEnd);
  }

  // Returns a function that says whether the user has done nothing since, and so is waiting for a result.
  function watchUser() {
    const [path, movesThen] = [location.pathname, moves];
    const isUsingTheList = document.querySelector("#runs :is([data-asked], [aria-checked=true])") || document.querySelector("#runs input")?.value;
    return () => !isUsingTheList && path === location.pathname && movesThen === moves && !document.querySelector("dialog[open]");
  }

  function record(url, replace = false) {
    rememberScroll();
    history[replace || url.href === location.href ? "replaceState" : "pushState"](null, "", url);
  }

  function go(href, replace = false) {
    const url = new URL(href, root);
    const isSamePage = url.pathname === location.pathname;
    if (!isSamePage && !replace) activity.hide("over");
    if (!replace) moves++;
    record(url, replace);
    draw(isSamePage ? scrollY : 0, isSamePage && !replace ? "[data-asked], [data-chosen]" : "[data-asked]");
  }

  // A link on this page changes some of its parameters. Those that a zoom has changed since stay as they are now.
  function follow(href) {
    const url = new URL(href, root);
    if (url.pathname === location.pathname) {
      const [wanted, drawn, now] = [url, drawnFrom, here()].map((each) => each.searchParams);
      for (const name of new Set([...drawn.keys(), ...now.keys()])) {
        if (wanted.get(name) !== drawn.get(name)) continue;
        if (now.has(name)) wanted.set(name, now.get(name));
        else wanted.delete(name);
      }
    }
    go(url);
  }

  function zoomTo(url) {
    record(url);
    rememberScroll();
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

  function bringIntoView(element) {
    if (!element) return;
    const bar = page().querySelector(".top");
    const top = (getComputedStyle(bar).position === "sticky" ? bar.offsetHeight : 0) + 12;
    const box = element.getBoundingClientRect();
    if (box.top >= top && box.bottom <= innerHeight) return;
    scrollBy(0, box.top - top - Math.max(0, (innerHeight - top - box.height) / 2));
  }

  function afterDrawing() {
    const main = page()?.querySelector("main");
    if (!main) return;
    if (arrival && main !== arrival.old) {
      document.title = main.dataset.title;
      document.body.classList.remove("loading");
      scrollTo(0, arrival.scroll);
      arrival.inputs.forEach(carryOver);
      if (arrival.result) bringIntoView(main.querySelector(arrival.result));
      const control = (arrival.focused && page().querySelector(arrival.focused)) || null;
      // The keyboard goes on from the result, where the link or button that was used is gone.
      const isDeleted = arrival.focused.includes('data-action="delete');
      const next = isDeleted ? main.querySelector("#runs input") : arrival.result && main.querySelector("[data-asked] input");
      (control ?? next)?.focus({ preventScroll: true });
      arrival = null;
      rememberScroll();
    }
    if (arrival) return;
    const onward = main.querySelector("[data-go]");
    if (onward && isFirstPage()) refresh();
    else if (onward) go(onward.dataset.go, true);
    else keepPolling();
    // A task's question opens by itself, once, but never takes the keyboard from a box that is being typed in.
    const question = main.querySelector("[data-action=ask]");
    if (question && !asked.has(question.dataset.task) && !document.querySelector("dialog[open]")) {
      asked.add(question.dataset.task);
      if (!document.activeElement.matches("#page input")) question.click();
    }
  }

  function keepPolling() {
    if (poll || !page().querySelector("[data-poll]")) return;
    poll = setTimeout(() => {
      poll = null;
      const query = page().querySelector("[data-poll]")?.dataset.poll;
      if (query && !arrival && !page().querySelector("#region[data-dash-is-loading]")) {
        const url = here();
        for (const [name, value] of new URLSearchParams(query)) url.searchParams.set(name, value);
        tell("region-url", url);
      }
      keepPolling();
    }, POLL_MS);
  }

  document.addEventListener("click", (event) => {
    const link = event.target.closest("#page a[href]:not([download])");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (link.dataset.region) zoomTo(new URL(link.href));
    else if (link.closest("nav")) go(link.href);
    else follow(link.href);
  });
  document.addEventListener("submit", (event) => {
    if (!event.target.matches(".controls")) return;
    event.preventDefault();
    submit(event.target);
  });
  document.addEventListener("change", (event) => event.target.matches(".controls select") && submit(event.target.form));
  document.addEventListener("input", (event) => event.isTrusted && event.target.closest("#page") && moves++);
  document.addEventListener("focusin", () => arrival?.inputs.length && (arrival.focused = focused()));
  addEventListener("popstate", ({ state }) => (moves++, draw(state?.scroll ?? 0)));
  addEventListener("scroll", () => arrival?.inputs.length && arrival.old?.isConnected && (arrival.scroll = scrollY));
  addEventListener("scrollend", rememberScroll);

  function outage(error) {
    activity.fail("This page", error);
    activity.kind = "outage";
  }

  function answered(response) {
    clearTimeout(retry);
    if (response.ok) activity.hide("outage");
    else outage(refusal(response));
  }

  function unreachable() {
    outage(new Error("the server cannot be reached; trying again"));
    clearTimeout(retry);
    retry = setTimeout(refresh, RETRY_MS);
  }

  // Dash tells only the console when it cannot get a page.
  const plainFetch = window.fetch;
  window.fetch = (url, options) => {
    const answer = plainFetch(url, options);
    if (String(url).includes("_dash-update")) answer.then(answered, unreachable);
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
        if (typeof href === "string") setTimeout(() => follow(href));
      },
      zoom() {
        const change = changed().find((each) => each.prop_id.includes("spans"))?.value ?? {};
        const isReset = "xaxis.range" in change || change["xaxis.autorange"]; // a double click, or "Reset axes"
        if (!isReset && !("xaxis.range[0]" in change)) return;
        const url = here();
        for (const name of ["from", "to", "at"]) url.searchParams.delete(name);
        if (!isReset) {
          url.searchParams.set("from", change["xaxis.range[0]"].toFixed(6));
          url.searchParams.set("to", change["xaxis.range[1]"].toFixed(6));
        }
        setTimeout(() => zoomTo(url));
      },
    },
  });

  return { go, refresh, toFirstPage, isFirstPage, watchUser, run };
})();
