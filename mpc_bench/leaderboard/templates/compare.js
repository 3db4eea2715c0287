// Two entries side by side: their paired differences, their cost, and the same objects completed by both.

function addElement(parent, kind, text = "", className = "") {
  const element = parent.appendChild(document.createElement(kind));
  element.textContent = text;
  if (className) element.className = className;
  return element;
}

// The 95% interval of a's score minus b's, or null.
function pairedInterval(board, score, a, b) {
  if (!a.objects || !b.objects || !score.parts) return null;
  if (score.isRanked) { // as it was found for the table's marks
    if (b === board.entries[0] && a.behind) return a.behind;
    if (a === board.entries[0] && b.behind) return [-b.behind[1], -b.behind[0]];
  }
  const column = (entry, name, part) => part.flatMap(category => [...new Float32Array(unpacked(entry.objects[category][name]))]);
  return bootstrap(score.parts.map(part => {
    const counts = column(a, "samples", part), theirs = column(b, score.key, part);
    return { counts, sums: column(a, score.key, part).map((own, at) => score.factor * (own - theirs[at]) * counts[at]) };
  }));
}

const signed = value => `${value < 0 ? "\u2212" : "+"}${Math.abs(value).toFixed(3)}`;

function verdict(score, a, b, interval) {
  if (a === b) return "Choose two different entries.";
  const [ahead, behind] = a.scores[0] <= b.scores[0] ? [a, b] : [b, a], gap = Math.abs(a.scores[0] - b.scores[0]).toFixed(3);
  const lead = `Its ${score.name} is lower by ${gap}`;
  if (interval && (interval[0] > 0 || interval[1] < 0)) return `${ahead.name} is clearly ahead of ${behind.name}. ${lead}, and the interval leaves out 0.`;
  if (interval) return `${ahead.name} is not clearly ahead of ${behind.name}. ${lead}, but the interval includes 0.`;
  const lacking = [a, b].find(entry => !entry.objects);
  const cause = lacking ? `the entry of ${lacking.name} has no scores by object` : "this test set has too few independent objects";
  return `${ahead.name} is ahead of ${behind.name}. ${lead}. There is no interval, since ${cause}.`;
}

function fillTable(panel, board, a, b) {
  const head = panel.querySelector("thead"), body = panel.querySelector("tbody");
  head.replaceChildren();
  body.replaceChildren();
  const heads = addElement(head, "tr");
  for (const text of ["", a.name, b.name, "Difference"]) addElement(heads, "th", text);

  function addRow(name, texts) {
    const row = addElement(body, "tr");
    addElement(row, "th", name).scope = "row";
    return texts.map(text => addElement(row, "td", text));
  }

  board.scores.forEach((score, at) => {
    const [own, other] = [a.scores[at], b.scores[at]];
    if (own === null && other === null) return;
    const isKnown = own !== null && other !== null, interval = a === b ? null : pairedInterval(board, score, a, b);
    const cells = addRow(score.name, [own?.toFixed(3) ?? "unknown", other?.toFixed(3) ?? "unknown", isKnown ? signed(own - other) : ""]);
    if (interval) addElement(cells[2], "span", ` [${interval.map(signed).join(", ")}]`, "interval");
    if (isKnown && own !== other) cells[(own > other) === score.higherIsBetter ? 0 : 1].className = "best";
    if (!at) panel.querySelector(".verdict").textContent = verdict(score, a, b, interval);
  });
  board.facts.forEach((name, at) => {
    const [own, other] = [a.facts[at], b.facts[at]];
    const ratio = own.value && other.value ? `\u00d7 ${Number((own.value / other.value).toPrecision(2))}` : "";
    addRow(name, [own.text, other.text, ratio]);
  });
}

function fillCompletions(panel, board, a, b) {
  const place = panel.querySelector(".completions"), shared = board.objects.filter(({ id }) => a.completions[id] && b.completions[id]);
  place.replaceChildren();
  if (!shared.length) {
    const cause = board.objects.length ? "One of these entries has no completions to show." : "This board shows no completions. That takes a licence which allows it, and entries that have them.";
    return addElement(place, "p", cause, "note");
  }
  addElement(place, "h3", "The same objects, completed by both");
  addElement(place, "p", "Drag a cloud, or use the arrow keys, to turn its row.", "note");
  for (const { id, credit, partial, groundTruth } of shared) {
    const row = addElement(place, "section", "", "example"), header = addElement(row, "header");
    addElement(header, "p", credit, "note");
    addElement(header, "button", "Reset", "button");
    const pictures = addElement(row, "div", "", "pictures");
    const panels = [["Input", partial, "input"], [a.name, a.completions[id], "prediction"], [b.name, b.completions[id], "prediction"], ["Ground truth", groundTruth, "truth"]];
    turnTogether(row, panels.map(([title, { step, points }, kind]) => {
      const figure = addElement(pictures, "figure"), canvas = addElement(figure, "canvas");
      Object.assign(canvas, { width: 520, height: 520, tabIndex: 0, role: "img", ariaLabel: `${title} cloud` });
      addElement(figure, "figcaption", title);
      return { canvas, colour: board.colours[kind], xyz: Float32Array.from(new Int8Array(unpacked(points)), part => part * step) };
    }));
  }
}

// Shows the entries of those names, or else the best two. Returns the names of those that it shows.
function showComparison(panel, wanted) {
  const board = panel.board ??= JSON.parse(panel.querySelector("script").textContent);
  const named = name => board.entries.find(({ entry }) => entry === name);
  const a = named(wanted.a) ?? board.entries[0], b = named(wanted.b) ?? board.entries.find(entry => entry !== a);
  const [first, second] = panel.querySelectorAll("select");
  [first.value, second.value] = [a.entry, b.entry];
  fillTable(panel, board, a, b);
  fillCompletions(panel, board, a, b);
  return { a: a.entry, b: b.entry };
}
