// Keeps a page up to date by asking the server for it again, and changing only what differs, so that the focus,
// the scroll position and what is being typed all stay. It writes no HTML of its own.
"use strict";

const live = (() => {
  const root = document.documentElement;
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  document.cookie = `operon-zone=${zone}; path=/; samesite=lax`;
  if (localStorage.theme) root.dataset.theme = localStorage.theme;

  const main = () => document.getElementById("main");
  let timer, pending, typing, held = false;

  // morph makes the children of a node like those of another. It matches them by id, or else by position.
  function morph(node, wanted, navigated) {
    for (const { name } of [...node.attributes]) {
      if (!wanted.hasAttribute(name) && name !== "open") node.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (node.getAttribute(name) !== value && name !== "open") node.setAttribute(name, value);
    }
    const ids = new Set([...wanted.children].map((child) => child.id));
    for (const child of [...node.children]) if (child.id && !ids.has(child.id)) child.remove();
    let at = node.firstChild;
    for (const next of [...wanted.childNodes]) {
      const fits = (child) => child?.nodeName === next.nodeName && child.id === next.id;
      const kept = next.id ? [...node.children].find(fits) : fits(at) && at;
      if (!kept) {
        node.insertBefore(next, at);
        continue;
      }
      // What stands in its way moves behind it, since moving the node itself would take the focus from it.
      if (kept !== at) {
        const between = [];
        for (; at !== kept; at = at.nextSibling) between.push(at);
        kept.after(...between);
      }
      if (kept.nodeType === Node.ELEMENT_NODE) morph(kept, next, navigated);
      else if (kept.data !== next.data) kept.data = next.data;
      at = kept.nextSibling;
    }
    while (at) {
      const rest = at.nextSibling;
      at.remove();
      at = rest;
    }
    if (navigated && node instanceof HTMLInputElement) [node.value, node.checked] = [node.defaultValue, node.defaultChecked];
    if (navigated && node instanceof HTMLOptionElement) node.selected = node.defaultSelected;
  }

  // refresh shows what the address says. If that was navigated to, and not typed, the controls follow it too.
  async function refresh(navigated) {
    clearTimeout(timer);
    pending?.abort();
    const request = (pending = new AbortController());
    const began = performance.now();
    let page;
    try {
      const response = await fetch(location.href, { headers: { "Operon-Live": "1" }, signal: request.signal });
      page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (response.redirected || page.querySelector(".door")) return location.reload();
    } catch {
      if (request.signal.aborted) return;
    }
    const fresh = page?.getElementById("main");
    document.getElementById("offline").hidden = Boolean(fresh);
    if (fresh && !held) {
      morph(main(), fresh, navigated);
      document.title = page.title;
    }
    if (!typing) main().removeAttribute("aria-busy");
    schedule(fresh ? 4 * (performance.now() - began) : 2000, !fresh); // a slow page is asked for less often
  }

  function schedule(least, retry) {
    const pause = 1000 * Number(main().dataset.live);
    if (!pause && !retry) return;
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (document.hidden || held || typing || !getSelection().isCollapsed) schedule(0, retry);
      else refresh(false);
    }, Math.max(pause, least, 500));
  }

  function go(url) {
    history.pushState(null, "", url);
    main().setAttribute("aria-busy", "true");
    refresh(true);
  }

  function filter(form, delay) {
    clearTimeout(typing);
    main().setAttribute("aria-busy", "true");
    typing = setTimeout(() => {
      typing = undefined;
      history.replaceState(null, "", "?" + new URLSearchParams([...new FormData(form)].filter(([, value]) => value)));
      refresh(false);
    }, delay);
  }

  const filters = (control) => control.form?.matches("[data-filter]");
  addEventListener("input", ({ target }) => {
    if (filters(target) && !target.matches("[data-patient]")) filter(target.form, target.matches("select, [type=checkbox], [type=radio]") ? 0 : 250);
  });
  // A menu changes at each arrow key, so from the keyboard it waits for its button.
  let keyed = false;
  addEventListener("pointerdown", () => (keyed = false));
  addEventListener("change", ({ target }) => {
    if (target.matches("[data-submit]") && !keyed) target.form.submit();
    else if (filters(target) && target.matches("[data-patient]")) filter(target.form, 0);
  });
  addEventListener("submit", (event) => {
    if (event.target.matches("[data-filter]")) {
      event.preventDefault();
      filter(event.target, 0);
    } else if (event.target.id === "confirm" && main().hasAttribute("aria-busy")) {
      event.preventDefault(); // the preview is not yet that of the choices
    }
  });
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    if (event.target.closest("#theme")) {
      const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
      localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
    } else if (link && !event.defaultPrevented && main().contains(link) && !link.matches("[data-load]") && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      const url = new URL(link.getAttribute("href"), location.href);
      const scope = (of) => of.origin + of.pathname + " " + new URLSearchParams(of.search).get("ns");
      if (scope(url) !== scope(location)) return;
      event.preventDefault();
      go(url);
      link.closest("main > .pager, #list")?.parentElement.scrollIntoView();
    }
  });
  addEventListener("keydown", (event) => {
    keyed = true;
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select, textarea")) return;
    const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key === "=" ? "+" : event.key)}"]`);
    if (!control) return;
    event.preventDefault();
    control.focus();
    if (control.matches("a")) control.click();
  });
  addEventListener("popstate", () => main().dataset.live && !document.getElementById("editor") && refresh(true));
  addEventListener("DOMContentLoaded", () => {
    if (Number(main().dataset.live) && main().dataset.zone !== zone) refresh(false);
    else schedule(0);
  });

  return { go, hold: (on) => (held = on) };
})();
