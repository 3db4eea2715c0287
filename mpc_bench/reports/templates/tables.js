// Tables that sort, and that scroll under a fixed first column and a fixed head.

const sortHeads = table => [...table.querySelectorAll("th[data-key]")];
const sortedHead = table => table.querySelector("th[aria-sort]");
const isReversed = head => head.getAttribute("aria-sort") !== head.dataset.first;

// Whether a click on this head asks for the opposite of its usual order.
const clickReverses = head => head.hasAttribute("aria-sort") && !isReversed(head);

// The head may be that of another table, which began with the same rows in the same order.
function sortBy(head, reversed, table = head.closest("table")) {
  const body = table.tBodies[0], source = head.closest("table");
  const sign = (head.dataset.first === "ascending") !== reversed ? 1 : -1;
  sortedHead(table)?.removeAttribute("aria-sort");
  if (source === table) head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

  function compare(a, b) {
    if (a.value === b.value) return a.place - b.place;
    if (a.value === "") return 1; // an unknown value comes last, whichever way the column runs
    if (b.value === "") return -1;
    if ("words" in head.dataset) return sign * a.value.localeCompare(b.value, "en", { numeric: true });
    return sign * (a.value - b.value);
  }

  function placed({ tBodies: [{ rows }] }) {
    // A row remembers its first place, so that ties lie the same way, whatever was sorted before.
    return [...rows].map((row, place) => ({ row, place: row.dataset.place ??= place }));
  }

  const values = new Map(placed(source).map(({ row, place }) => [Number(place), row.cells[head.cellIndex].dataset.value ?? ""]));
  const rows = placed(table).map(({ row, place }) => ({ row, place, value: values.get(Number(place)) }));
  if (rows.sort(compare).some(({ row }, at) => row !== body.rows[at])) body.append(...rows.map(({ row }) => row));
}

// Scrolls a cell's table sideways until it shows. The browser would count what lies under the fixed column as in view.
function reveal(cell) {
  if (cell.closest(".name")) return;
  const scroller = cell.closest(".scroll"), box = cell.getBoundingClientRect();
  const covered = scroller.querySelector("thead .name").getBoundingClientRect().right - box.left;
  const beyond = box.right - scroller.getBoundingClientRect().right;
  if (covered > 0) scroller.scrollLeft -= Math.ceil(covered);
  else if (beyond > 0) scroller.scrollLeft += Math.min(Math.ceil(beyond) + 1, -covered);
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

  // The head stays at the top of the window. A sticky one would stay only within the box that scrolls sideways.
  function holdTheHead() {
    if (!scroller.offsetParent) return;
    const { top, height } = scroller.getBoundingClientRect();
    head.style.translate = `0 ${Math.max(0, Math.min(-top - 1, height - 2 * head.offsetHeight))}px`;
  }

  function uncover({ target }) {
    if (target === scroller) return;
    reveal(target);
    holdTheHead();
    if (!head.contains(target)) scrollBy(0, Math.min(0, target.getBoundingClientRect().top - head.getBoundingClientRect().bottom));
  }

  addEventListener("scroll", holdTheHead, { passive: true });
  new ResizeObserver(holdTheHead).observe(scroller);
  scroller.addEventListener("scroll", showWhatIsHidden, { passive: true });
  new ResizeObserver(showWhatIsHidden).observe(scroller);
  // After the browser's own scrolling, and never under a pointer, whose click would then miss.
  scroller.addEventListener("focusin", event => {
    if (event.target.matches(":focus-visible")) requestAnimationFrame(() => uncover(event));
  });
}
