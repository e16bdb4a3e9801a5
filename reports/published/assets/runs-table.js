// The table of runs. The address holds its filters, as in runs.html#experiment=sites&arm=erm&replicate=3.
// Tabulator reads strings as HTML in places, so every name reaches it as a text node.
const element = (id) => document.getElementById(id);
const text = (value) => Object.assign(document.createElement("span"), { textContent: value ?? "" });
const field = (column) => (column.kind === "run" ? column.name : `column${RUNS.columns.indexOf(column)}`);
const named = (name) => RUNS.columns.find((column) => field(column) === name);
const form = element("filters");
const menus = [...form.querySelectorAll("select[name]")];
const wanted = () => new URLSearchParams(location.hash.slice(1));

const fields = RUNS.columns.map(field);
const cells = RUNS.columns.map(({ values, places }) =>
  places ? Array.from(places, (letter) => values[letter.charCodeAt(0) - "0".charCodeAt(0)]) : values,
);
const runs = (cells[0] ?? []).map((_, row) => Object.fromEntries(fields.map((name, at) => [name, cells[at][row]])));

// The name of a pool stands for its experiments.
const pools = new Map(RUNS.pools);
const valuesOf = (filters, name) =>
  filters.getAll(name).flatMap((value) => (name === "experiment" && pools.get(value)) || value);

function matching(filters) {
  const allowed = menus.map(({ name }) => [name, valuesOf(filters, name)]).filter(([, values]) => values.length);
  const protocol = filters.get("protocol") ?? form.dataset.protocol;
  const start = filters.get("id") ?? "";
  const has = (run, [name, values]) => [run[name]].flat().some((value) => values.includes(String(value)));
  return runs.filter(
    (run) => String(run.protocol) === protocol && run.id.startsWith(start) && allowed.every((pair) => has(run, pair)),
  );
}

function cellOf(cell) {
  const value = cell.getValue();
  if (cell.getField() !== "id") return text(Array.isArray(value) ? value.join(", ") : value);
  const filters = wanted();
  filters.set("run", value);
  return Object.assign(document.createElement("a"), { href: `#${filters}`, textContent: value, tabIndex: -1 });
}

function columnsOf(shown) {
  const ofKind = (kind) => RUNS.columns.filter((column) => column.kind === kind);
  const first = ["id", "experiment", "arm", "replicate", "trial", "selection"].map(named);
  const last = ["step", "status"].map(named);
  return [...first, ...ofKind("score"), ...last, ...ofKind("setting")].filter(
    (column) => column && shown.some((run) => run[field(column)] != null),
  );
}

function showRun(run) {
  element("run").hidden = !run;
  if (!run) return;
  for (const part of element("run").querySelectorAll("[data-field]")) {
    part.textContent = { ...run, hash: RUNS.hashes[run.shard] }[part.dataset.field];
  }
  element("file").href = element("file").dataset.folder + encodeURIComponent(run.shard);
}

function fill(menu, chosen) {
  const values = [...new Set(named(menu.name)?.values.flat())].filter((value) => value != null).map(String);
  menu.replaceChildren(new Option(menu.dataset.all ?? "All", ""), ...values.map((value) => new Option(value, value)));
  if (chosen.length > 1) menu.add(new Option(chosen.join(", "), "", true, true));
  else menu.value = chosen[0] ?? "";
}

let shownFor = null;
function update() {
  const filters = wanted();
  const chosen = filters.get("run");
  filters.delete("run");
  const shown = matching(filters);
  showRun(chosen ? shown.find((run) => run.id === chosen) : shown.length === 1 && shown[0]);
  if (chosen) element("run").focus();
  if (shownFor === String(filters)) return;
  shownFor = String(filters);
  for (const menu of menus) fill(menu, valuesOf(filters, menu.name));
  element("start").value = filters.get("id") ?? "";
  element("count").textContent = shown.length.toLocaleString("en");
  const columns = columnsOf(shown);
  element("order").replaceChildren(new Option("", ""), ...columns.map((one) => new Option(one.name, field(one))));
  table.clearSort();
  table.clearData();
  table.setColumns(
    columns.map((column) => ({
      field: field(column),
      titleFormatter: () => text(column.name),
      formatter: cellOf,
      frozen: field(column) === "id",
      sorter: column.values.some((value) => typeof value === "number") ? "number" : "string",
      sorterParams: { alignEmptyValues: "bottom" },
    })),
  );
  table.setData(shown);
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("change", ({ target }) => {
  if (!target.name) {
    const column = element("order").value;
    return column ? table.setSort(column, element("direction").value) : table.clearSort();
  }
  const filters = wanted();
  filters.delete("run");
  if (target.value) filters.set(target.name, target.value);
  else filters.delete(target.name);
  location.hash = filters;
});

const table = new Tabulator("#runs", {
  layout: "fitDataFill",
  pagination: true,
  paginationSize: 25,
  paginationButtonCount: 1,
  renderVertical: "basic",
  keybindings: false,
  index: "none",
});
table.on("tableBuilt", () => {
  update();
  addEventListener("hashchange", update);
});
