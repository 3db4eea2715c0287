// The button that copies a block of commands.
document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".commands button")) return;
  const block = target.previousElementSibling;
  try {
    await navigator.clipboard.writeText([...block.children].map(line => line.textContent).join("\n"));
    target.textContent = "Copied";
  } catch {
    // Browsers give no clipboard to a page that is served over plain http.
    getSelection().selectAllChildren(block);
    target.textContent = "Selected";
  }
  setTimeout(() => { target.textContent = "Copy"; }, 2000);
});
