// The ranked distance against a cost: FLOPs, or parameters. It is drawn here, at the width that it has, so that its text stays readable on a phone.

const MARGIN = { left: 44, right: 4, top: 8, bottom: 42 };
const BAND = 56; // the width of the strip for no cost, and of that for an unknown number
const LONGEST_LABEL = 22, MOST_LABELS = 30, REACH = 22;

function addShape(parent, kind, attributes, text = "") {
  const shape = parent.appendChild(document.createElementNS(parent.namespaceURI, kind));
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = text;
  return shape;
}

// Takes `values` to between two pixels, with round ticks that lie at least `gap` pixels apart.
function logScale(values, start, end, gap) {
  const logs = values.filter(value => value > 0).map(Math.log10);
  if (!logs.length) logs.push(0);
  const least = Math.min(...logs), most = Math.max(...logs), room = Math.max(0.07 * (most - least), 0.1);
  const low = least - room, high = most + room;
  const place = value => start + (end - start) * (Math.max(low, Math.log10(value)) - low) / (high - low);
  const ticks = [];
  for (const digit of [1, 5, 2, 3, 7, 1.5, 4]) { // the roundest take their places first
    for (let power = Math.floor(low); power <= high; power++) {
      const tick = digit * 10 ** power, isInside = Math.log10(tick) >= low && Math.log10(tick) <= high;
      if (isInside && ticks.every(other => Math.abs(place(other) - place(tick)) >= gap)) ticks.push(tick);
    }
  }
  return { place, ticks };
}

// Draws the axes, and returns the function that gives an entry's place.
function drawAxes(chart, entries) {
  const { width, height } = chart.getBoundingClientRect(), floor = height - MARGIN.bottom;
  const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 2 });
  const writeBelow = (x, text, y = floor + 16) => addShape(chart, "text", { class: "axis", x, y, "text-anchor": "middle" }, text);

  function drawBand(x, text) {
    addShape(chart, "rect", { class: "band", x, y: MARGIN.top, width: BAND, height: floor - MARGIN.top });
    writeBelow(x + BAND / 2, text);
  }

  const sizes = entries.map(entry => entry.size);
  let left = MARGIN.left, right = width - MARGIN.right;
  if (sizes.includes(0)) {
    drawBand(left, "none");
    left += BAND + 12;
  }
  if (sizes.includes(null)) {
    drawBand(right - BAND, "unknown");
    right -= BAND + 12;
  }
  const across = logScale(sizes, left, right - 12, 48), up = logScale(entries.map(entry => entry.cd), floor, MARGIN.top, 32);
  for (const tick of sizes.some(Boolean) ? across.ticks : []) {
    const x = across.place(tick);
    addShape(chart, "line", { x1: x, x2: x, y1: MARGIN.top, y2: floor });
    writeBelow(x, short.format(tick));
  }
  for (const tick of up.ticks) {
    const y = up.place(tick);
    addShape(chart, "line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y, y2: y });
    addShape(chart, "text", { class: "axis", x: MARGIN.left - 6, y: y + 4, "text-anchor": "end" }, short.format(tick));
  }
  writeBelow((MARGIN.left + width) / 2, chart.dataset.costName, height - 6);
  addShape(chart, "text", { class: "axis", transform: `translate(11 ${floor / 2}) rotate(-90)`, "text-anchor": "middle" }, chart.dataset.score);

  return ({ size, cd }) => {
    if (size === null) return [width - MARGIN.right - BAND / 2, up.place(cd)];
    return [size ? across.place(size) : MARGIN.left + BAND / 2, up.place(cd)];
  };
}

function drawPoint(chart, entry) {
  const size = entry.size === null ? "an unknown number of" : entry.size.toLocaleString("en");
  const facts = [`${chart.dataset.score} ${entry.cd.toFixed(3)}`, `${size} ${chart.dataset.costName}`, entry.status, entry.advantages].filter(Boolean);
  const attributes = {
    class: `point ${entry.status} ${entry.advantages ? "advantaged" : ""}`,
    transform: `translate(${entry.x} ${entry.y})`,
    tabindex: 0,
    role: "button",
    "data-entry": entry.entry,
  };
  const outline = entry.advantages ? ["path", { d: "M0-7 7 0 0 7-7 0Z" }] : ["circle", { r: 5.5 }];
  const point = addShape(chart, outline[0], { ...attributes, ...outline[1] });
  addShape(point, "title", {}, `${entry.name}: ${facts.join(", ")}`);
}

// For the best entries, and the baselines that cost nothing. A name that would cover a point or another name is left out.
function drawLabels(chart, entries) {
  const { width, height } = chart.getBoundingClientRect();
  const taken = entries.map(({ x, y }) => ({ x: x - 6, y: y - 6, w: 12, h: 12 }));
  const meet = (a, b) => a.x < b.x + b.w && b.x < a.x + a.w && a.y < b.y + b.h && b.y < a.y + a.h;
  const isInside = box => box.x >= MARGIN.left && box.x + box.w <= width && box.y >= 0 && box.y + box.h <= height - MARGIN.bottom;
  for (const { entry, name, x, y } of entries.filter(({ size }, rank) => rank < MOST_LABELS || size === 0)) {
    const letters = [...name], text = letters.length > LONGEST_LABEL ? `${letters.slice(0, LONGEST_LABEL - 1).join("")}\u2026` : name;
    const label = addShape(chart, "text", { class: "label", "aria-hidden": true, "data-entry": entry }, text);
    const w = label.getComputedTextLength(), h = 13;
    const spots = [[10, -h / 2], [-10 - w, -h / 2], [-w / 2, -9 - h], [-w / 2, 9], [7, -4 - h], [7, 4], [-7 - w, -4 - h], [-7 - w, 4]];
    const free = spots.map(([dx, dy]) => ({ x: x + dx, y: y + dy, w, h })).find(box => isInside(box) && !taken.some(other => meet(box, other)));
    if (!free) {
      label.remove();
      continue;
    }
    label.setAttribute("x", free.x);
    label.setAttribute("y", free.y + h - 2.5);
    taken.push(free);
  }
}

// `choose` gets the entry of a point that is clicked.
function keepDrawn(chart, choose) {
  const entries = [...chart.closest("[data-level]").querySelectorAll(":scope > template")].map(({ dataset }) => ({
    ...dataset,
    cd: Number(dataset.cd),
    size: dataset[chart.dataset.cost] === "" ? null : Number(dataset[chart.dataset.cost]),
  }));
  let drawnWidth = 0;
  new ResizeObserver(() => {
    const { width } = chart.getBoundingClientRect();
    if (!width || width === drawnWidth) return;
    drawnWidth = width;
    chart.replaceChildren();
    const placeOf = drawAxes(chart, entries);
    for (const entry of entries) [entry.x, entry.y] = placeOf(entry);
    drawLabels(chart, entries);
    for (const entry of entries) drawPoint(chart, entry);
  }).observe(chart.parentElement);

  // A point is smaller than a finger, so a tap near one counts.
  chart.onclick = event => {
    if (event.target.dataset.entry) return choose(event.target.dataset.entry);
    const { left, top } = chart.getBoundingClientRect();
    const distance = ({ x, y }) => Math.hypot(event.clientX - left - x, event.clientY - top - y);
    const nearest = entries.reduce((best, entry) => distance(entry) < distance(best) ? entry : best);
    if (distance(nearest) <= REACH) choose(nearest.entry);
  };
  chart.onkeydown = event => {
    if (!event.target.dataset.entry || !["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    choose(event.target.dataset.entry);
  };
}
