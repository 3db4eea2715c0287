// Keeps the page and its address alike. Every click becomes an address, and so a step for Back.

const boards = document.getElementById("boards"), notice = document.getElementById("notice");
const dialog = document.querySelector("dialog"), jumps = [...document.querySelectorAll("[data-jump]")];
let shown; // as an address holds it

// Shows as much of `wanted` as exists. A view, sort or pair that has nothing to apply to is kept for the next board.
function show(wanted) {
  shown = { ...wanted, entry: null };
  let panel = boards, group;
  while (panel.dataset.level) {
    group = panel;
    [shown[group.dataset.level], panel] = selectTab(group, wanted[group.dataset.level]);
  }
  if (group.dataset.level === "view") showSort(group, panel);
  const comparison = panel.querySelector(".compare");
  if (comparison) Object.assign(shown, showComparison(comparison, wanted));
  showEntry([...group.querySelectorAll(":scope > template")].find(({ dataset }) => dataset.entry === wanted.entry));
  for (const link of jumps) link.href = addressOf({ ...shown, entry: null, at: link.dataset.jump });
}

// The rows keep their order in every tab of a board, even where the sorted column is another tab's.
function showSort(board, panel) {
  const isNamed = head => head.dataset.key === shown.sort, table = panel.querySelector(".table table");
  const named = sortHeads(panel).find(isNamed) ?? sortHeads(board).find(isNamed);
  if (!named && shown.sort) Object.assign(shown, { sort: null, reversed: false });
  const note = board.querySelector(":scope > .sorted-by");
  note.hidden = true;
  if (!table) return;
  const head = named ?? table.querySelector("th[data-default]");
  sortBy(head, shown.reversed, table);
  if (table.contains(head)) return reveal(head);
  note.hidden = false;
  note.textContent = `${head.firstElementChild.ariaLabel.replace("Sort", "Sorted")}, as in the other tab.`;
}

function showEntry(template) {
  if (!template) return dialog.close();
  shown.entry = template.dataset.entry;
  dialog.querySelector("h2").textContent = template.dataset.name;
  dialog.lastElementChild.replaceChildren(template.content.cloneNode(true));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function jump() {
  const landing = [...document.querySelectorAll("[data-landing]")].find(heading => heading.dataset.landing === shown.at && heading.offsetParent);
  landing?.focus({ preventScroll: true });
  landing?.scrollIntoView();
}

function go(change) {
  const before = addressOf(shown), leavesAnEntry = Boolean(shown.entry);
  show({ ...shown, entry: null, at: null, ...change });
  notice.hidden = true;
  // An entry that is left takes its step with it, or Back would open it again.
  if (leavesAnEntry) history.replaceState(null, "", addressOf(shown));
  else if (addressOf(shown) !== before) history.pushState({ opensAnEntry: Boolean(shown.entry) }, "", addressOf(shown));
  jump();
}

function followAddress() {
  const wanted = readAddress();
  show(wanted);
  jump();
  const missing = ["board", "task", "view", "sort", "entry", "a", "b"].find(part => wanted[part] && wanted[part] !== shown[part]);
  notice.hidden = !missing;
  if (!missing) return;
  const kind = { sort: "column", a: "entry", b: "entry" }[missing] ?? missing;
  const title = boards.querySelector(":scope > [role=tabpanel]:not([hidden])").getAttribute("aria-label");
  notice.textContent = `The link names the ${kind} \u201c${wanted[missing]}\u201d, which is not here. You are looking at ${title}, ${shown.task}.`;
}

document.addEventListener("click", event => {
  const link = event.target.closest("[data-jump]"), button = event.target.closest("button");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    go({ at: link.dataset.jump });
  }
  if (!button) return;
  const head = button.closest("th[data-key]");
  if (button.matches("[role=tab]")) {
    go({ [button.closest("[data-level]").dataset.level]: button.dataset.name });
  } else if (head) {
    go({ sort: head.dataset.key, reversed: clickReverses(head) });
  } else if (button.dataset.entry) {
    go({ entry: button.dataset.entry });
  } else if (button.dataset.compare) {
    go({ view: "compare", a: button.dataset.compare, b: null });
    document.querySelector(".compare select[data-side]:not([hidden] *)").focus();
  }
});

document.addEventListener("change", ({ target }) => {
  if (target.dataset.side) go({ [target.dataset.side]: target.value });
});

// A click on the backdrop has the dialog as its target, but so has one on its padding.
dialog.onclick = ({ target, clientX, clientY }) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (target === dialog && (clientX < left || clientX > right || clientY < top || clientY > bottom)) dialog.close();
};
dialog.onclose = () => {
  if (!shown.entry || dialog.open) return;
  if (history.state?.opensAnEntry) history.back();
  else go({});
};
for (const chart of document.querySelectorAll(".chart")) keepDrawn(chart, entry => go({ entry }));
addEventListener("popstate", followAddress);
followAddress();
