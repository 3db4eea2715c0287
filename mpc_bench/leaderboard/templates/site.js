// Keeps the page and its address alike. Every click becomes an address, and so a step for Back.

const boards = document.getElementById("boards"), notice = document.getElementById("notice");
const dialog = document.querySelector("dialog");
let shown; // as an address holds it

// Shows as much of `wanted` as exists. A view or sort that has nothing to apply to is kept for the next table.
function show(wanted) {
  shown = { ...wanted, entry: null };
  let panel = boards, group;
  while (panel.dataset.level) {
    group = panel;
    [shown[group.dataset.level], panel] = selectTab(group, wanted[group.dataset.level]);
  }
  const table = panel.querySelector("table");
  if (table) {
    const named = sortHeads(table).find(head => head.dataset.key === wanted.sort);
    if (!named && wanted.sort) Object.assign(shown, { sort: null, reversed: false });
    sortBy(named ?? table.querySelector("th[data-default]"), shown.reversed);
  }
  showEntry([...group.querySelectorAll(":scope > template")].find(({ dataset }) => dataset.entry === wanted.entry));
}

function showEntry(template) {
  if (!template) return dialog.close();
  shown.entry = template.dataset.entry;
  dialog.querySelector("h2").textContent = template.dataset.name;
  dialog.lastElementChild.replaceChildren(template.content.cloneNode(true));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function go(change) {
  const before = addressOf(shown);
  show({ ...shown, entry: null, ...change });
  notice.hidden = true;
  if (addressOf(shown) !== before) history.pushState(null, "", addressOf(shown));
}

function followAddress() {
  const wanted = readAddress();
  show(wanted);
  const missing = ["board", "task", "view", "sort", "entry"].find(part => wanted[part] && wanted[part] !== shown[part]);
  notice.hidden = !missing;
  if (!missing) return;
  const kind = missing === "sort" ? "column" : missing;
  const title = boards.querySelector(":scope > [role=tabpanel]:not([hidden])").getAttribute("aria-label");
  notice.textContent = `The link names the ${kind} \u201c${wanted[missing]}\u201d, which is not here. You are looking at ${title}, ${shown.task}.`;
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  const head = button.closest("th[data-key]");
  if (button.matches("[role=tab]")) {
    go({ [button.closest("[data-level]").dataset.level]: button.dataset.name });
  } else if (head) {
    go({ sort: head.dataset.key, reversed: clickReverses(head) });
  } else if (button.dataset.entry) {
    go({ entry: button.dataset.entry });
  } else if (button.dataset.jump) {
    const landing = [...document.querySelectorAll(`[data-landing=${button.dataset.jump}]`)].find(heading => heading.offsetParent);
    landing.focus({ preventScroll: true });
    landing.scrollIntoView();
  }
});

// A click on the backdrop has the dialog as its target, but so has one on its padding.
dialog.onclick = ({ target, clientX, clientY }) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (target === dialog && (clientX < left || clientX > right || clientY < top || clientY > bottom)) dialog.close();
};
dialog.onclose = () => {
  if (shown.entry && !dialog.open) go({});
};
for (const chart of document.querySelectorAll(".chart")) keepDrawn(chart, entry => go({ entry }));
addEventListener("popstate", followAddress);
followAddress();
