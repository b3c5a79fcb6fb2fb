// Zooms the timeline by dragging over its lanes, or by the wheel with Ctrl. Each zoom is a link, as its buttons are.
"use strict";

(() => {
  const leastDrag = 6;
  const fractionAt = (x) => {
    const { left, width } = document.getElementById("backdrop").getBoundingClientRect();
    return Math.min(Math.max((x - left) / width, 0), 1);
  };
  const isOverTime = (event) => event.target.closest?.("#lanes") && fractionAt(event.clientX) > 0;

  // zoom shows the time between two fractions of the axis.
  function zoom(from, to) {
    const { since, until } = document.getElementById("lanes").dataset;
    const url = new URL(location.href);
    const at = (fraction) => new Date(Number(since) + fraction * (until - since)).toISOString();
    url.searchParams.set("since", at(from));
    url.searchParams.set("until", at(to));
    for (const page of ["older", "lanes"]) url.searchParams.delete(page);
    live.go(url);
  }

  let start, brush, dragged;
  const release = () => {
    brush?.remove();
    start = brush = undefined;
    live.hold(false);
  };
  addEventListener("pointerdown", (event) => {
    dragged = false;
    if (event.button !== 0 || event.pointerType === "touch" || !isOverTime(event)) return;
    start = event.clientX;
    live.hold(true);
  });
  addEventListener("pointermove", (event) => {
    if (start === undefined || (!brush && Math.abs(event.clientX - start) < leastDrag)) return;
    const backdrop = document.getElementById("backdrop");
    brush ??= backdrop.appendChild(document.createElementNS(backdrop.namespaceURI, "rect"));
    const [from, to] = [fractionAt(start), fractionAt(event.clientX)].sort((a, b) => a - b);
    for (const [name, value] of Object.entries({ class: "brush", x: 100 * from + "%", width: 100 * (to - from) + "%", height: "100%" })) {
      brush.setAttribute(name, value);
    }
  });
  addEventListener("pointerup", (event) => {
    const ends = brush && [fractionAt(start), fractionAt(event.clientX)].sort((a, b) => a - b);
    release();
    dragged = Boolean(ends);
    if (ends && ends[0] < ends[1]) zoom(...ends);
  });
  addEventListener("pointercancel", release);
  addEventListener("dragstart", (event) => start !== undefined && event.preventDefault());
  addEventListener("click", (event) => dragged && event.detail > 0 && event.preventDefault(), { capture: true });
  addEventListener("wheel", (event) => {
    if (!event.ctrlKey || !isOverTime(event)) return;
    event.preventDefault();
    if (document.getElementById("main").hasAttribute("aria-busy")) return;
    const [pivot, scale] = [fractionAt(event.clientX), event.deltaY < 0 ? 0.6 : 1 / 0.6];
    zoom(pivot - pivot * scale, pivot + (1 - pivot) * scale);
  }, { passive: false });
})();
