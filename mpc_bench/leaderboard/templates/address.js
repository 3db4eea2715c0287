// The address holds all that is shown: #board/task/view?sort=column&reversed&entry=name

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a link that was cut within an escape
  }
}

function readAddress() {
  const [path, query] = location.hash.slice(1).split("?");
  const [board, task, view] = path.split("/").map(decoded), options = new URLSearchParams(query);
  return { board, task, view, sort: options.get("sort"), reversed: options.has("reversed"), entry: options.get("entry") };
}

function addressOf({ board, task, view, sort, reversed, entry }) {
  const options = [];
  if (sort) options.push(`sort=${encodeURIComponent(sort)}`);
  if (reversed) options.push("reversed");
  if (entry) options.push(`entry=${encodeURIComponent(entry)}`);
  const path = [board, task, view].filter(Boolean).map(encodeURIComponent).join("/");
  return options.length ? `#${path}?${options.join("&")}` : `#${path}`;
}
