// A group of tabs is an element with a data-level, whose children are a tab list and a panel for each tab.

const tabsOf = group => [...group.querySelectorAll(":scope > [role=tablist] > [role=tab]")];

// Selects the tab of that name, or else the group's default, and returns its name and its panel.
function selectTab(group, name) {
  const tabs = tabsOf(group), panels = group.querySelectorAll(":scope > [role=tabpanel]");
  const named = wanted => tabs.find(tab => tab.dataset.name === wanted);
  const chosen = named(name) ?? named(group.dataset.default);
  tabs.forEach((tab, at) => {
    tab.setAttribute("aria-selected", tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    panels[at].hidden = tab !== chosen;
  });
  centre(chosen);
  return [chosen.dataset.name, panels[tabs.indexOf(chosen)]];
}

// Within its list alone. scrollIntoView would also move the page.
function centre(tab) {
  const list = tab.parentElement, box = tab.getBoundingClientRect(), frame = list.getBoundingClientRect();
  list.scrollLeft += box.left + box.width / 2 - (frame.left + frame.width / 2);
}

document.addEventListener("keydown", event => {
  if (!event.target.matches("[role=tab]") || event.altKey || event.ctrlKey || event.metaKey) return;
  const tabs = [...event.target.parentElement.children], at = tabs.indexOf(event.target);
  const next = { ArrowLeft: at - 1, ArrowRight: (at + 1) % tabs.length, Home: 0, End: -1 }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  tabs.at(next).focus();
  tabs.at(next).click();
});
