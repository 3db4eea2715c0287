// The address holds all that is shown: #board/task/view?sort=column&reversed&entry=name&a=name&b=name&at=submit

const SECTIONS = ["data", "submit", "terms"]; // each is also an address by itself, as in #submit
const OPTIONS = ["sort", "entry", "a", "b", "at"];

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a link that was cut within an escape
  }
}

function readAddress() {
  const [path, query] = location.hash.slice(1).split("?");
  if (SECTIONS.includes(path)) return { at: path, reversed: false };
  const [board, task, view] = path.split("/").map(decoded), options = new URLSearchParams(query);
  return { board, task, view, reversed: options.has("reversed"), ...Object.fromEntries(OPTIONS.map(name => [name, options.get(name)])) };
}

function addressOf({ board, task, view, sort, reversed, entry, a, b, at }) {
  const options = [];
  if (sort) options.push(`sort=${encodeURIComponent(sort)}`);
  if (reversed) options.push("reversed");
  if (entry) options.push(`entry=${encodeURIComponent(entry)}`);
  if (view === "compare" && a && b) options.push(`a=${encodeURIComponent(a)}&b=${encodeURIComponent(b)}`);
  if (at) options.push(`at=${encodeURIComponent(at)}`);
  const path = [board, task, view].filter(Boolean).map(encodeURIComponent).join("/");
  return options.length ? `#${path}?${options.join("&")}` : `#${path}`;
}
