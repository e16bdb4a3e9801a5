// A table is one stop of the Tab key. Inside it, Down enters, and the arrows move between its links.
for (const link of document.querySelectorAll("table a")) link.tabIndex = -1;
document.addEventListener("keydown", (event) => {
  const region = event.target.closest(".scroll");
  if (!region || !event.key.startsWith("Arrow") || event.altKey) return;
  const rows = [...region.querySelectorAll("tr, .tabulator-row")]
    .map((row) => [...row.querySelectorAll("a")])
    .filter((links) => links.length);
  const row = rows.findIndex((links) => links.includes(event.target));
  const column = row < 0 ? 0 : rows[row].indexOf(event.target);
  const [down, right] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const links = rows[row + down];
  const next = links?.[Math.min(column + right, links.length - 1)];
  if (!next || next === event.target) return;
  event.preventDefault();
  next.focus();
});

// Where all the numbers of a row come from the same runs, its first cell holds the link for them all.
document.addEventListener("click", (event) => {
  const cell = event.target.closest("td:not(.t)");
  if (cell && !cell.querySelector("a") && getSelection().isCollapsed) {
    cell.parentElement.querySelector("th a[href^='runs.html']")?.click();
  }
});
