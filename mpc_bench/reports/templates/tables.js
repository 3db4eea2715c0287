// Tables that sort, and that scroll sideways under a fixed first column.

const sortHeads = table => [...table.querySelectorAll("th[data-key]")];
const sortedHead = table => table.querySelector("th[aria-sort]");
const isReversed = head => head.getAttribute("aria-sort") !== head.dataset.first;

// Whether a click on this head asks for the opposite of its usual order.
const clickReverses = head => head.hasAttribute("aria-sort") && !isReversed(head);

function sortBy(head, reversed) {
  const table = head.closest("table"), body = table.tBodies[0];
  const sign = (head.dataset.first === "ascending") !== reversed ? 1 : -1;
  sortedHead(table)?.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

  function compare(a, b) {
    if (a.value === b.value) return a.place - b.place;
    if (a.value === "") return 1; // an unknown value comes last, whichever way the column runs
    if (b.value === "") return -1;
    if ("words" in head.dataset) return sign * a.value.localeCompare(b.value, "en", { numeric: true });
    return sign * (a.value - b.value);
  }

  const rows = [...body.rows].map((row, place) => {
    row.dataset.place ??= place; // so that ties lie the same way, whatever was sorted before
    return { row, place: row.dataset.place, value: row.cells[head.cellIndex].dataset.value };
  });
  if (rows.sort(compare).some(({ row }, at) => row !== body.rows[at])) body.append(...rows.map(({ row }) => row));
}

for (const frame of document.querySelectorAll(".table")) {
  const scroller = frame.querySelector(".scroll"), hint = frame.querySelector(".more");
  const head = scroller.querySelector("thead"), columns = [...head.lastElementChild.cells];

  function showWhatIsHidden() {
    const edge = scroller.getBoundingClientRect().right;
    const hidden = columns.filter(column => column.getBoundingClientRect().right > edge + 1).length;
    hint.hidden = scroller.scrollWidth <= scroller.clientWidth + 1;
    hint.textContent = hidden ? `${hidden} more column${hidden > 1 ? "s" : ""} \u2192` : "\u2190 earlier columns";
    frame.classList.toggle("has-more", hidden > 0);
    frame.classList.toggle("is-scrolled", scroller.scrollLeft > 0);
  }

  // The browser counts what lies under the fixed column or head as being in view.
  function uncover({ target }) {
    if (target === scroller) return;
    const box = target.getBoundingClientRect();
    if (!target.closest(".name")) {
      const covered = columns[0].getBoundingClientRect().right - box.left;
      const beyond = box.right - scroller.getBoundingClientRect().right;
      if (covered > 0) scroller.scrollLeft -= Math.ceil(covered);
      else if (beyond > 0) scroller.scrollLeft += Math.min(beyond, -covered);
    }
    if (!head.contains(target)) scroller.scrollTop -= Math.max(0, head.getBoundingClientRect().bottom - box.top);
  }

  scroller.addEventListener("scroll", showWhatIsHidden, { passive: true });
  new ResizeObserver(showWhatIsHidden).observe(scroller);
  // After the browser's own scrolling, and never under a pointer, whose click would then miss.
  scroller.addEventListener("focusin", event => {
    if (event.target.matches(":focus-visible")) requestAnimationFrame(() => uncover(event));
  });
}
