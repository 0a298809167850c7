// The three grids. Each is one stop for the Tab key, and arrow keys move inside it.

function grid(corner, columns, rows) {
  if (!rows.length) return el("p", { class: "quiet" }, "No build matches the filters.");
  const heads = [corner, ...columns].map((head) => el("th", { scope: "col" }, head));
  const body = rows.map(([head, squares]) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, head),
      squares.map((square) => el("td", {}, square)),
    ),
  );
  const table = el(
    "table",
    { class: "grid", keydown: moveFocus, focusin: ({ target }) => setTabStop(table, target) },
    el("thead", {}, el("tr", {}, heads)),
    el("tbody", {}, body),
  );
  setTabStop(table, table.querySelector("button"));
  return table;
}

function setTabStop(table, button) {
  table.querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
  button?.setAttribute("tabindex", 0);
}

function moveFocus(event) {
  const steps = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  const cell = event.target.closest("td");
  if (!cell || !steps[event.key] || event.altKey || event.metaKey) return;
  event.preventDefault();
  const [down, right] = steps[event.key];
  const next =
    event.currentTarget.rows[cell.parentElement.rowIndex + down]?.cells[cell.cellIndex + right];
  next?.querySelector("button")?.focus();
}

function square(group, name, place, open, attributes = {}, beside = null) {
  const mark = markOf(group, name);
  const title = `${place}: ${mark.label}${beside ? `; ${beside.label}` : ""}`;
  const look = { type: "button", class: `mark ${name}`, tabindex: -1, title, "aria-label": title };
  const explain = () => openDialog(place, el("p", {}, sentence(`${mark.label}: ${mark.meaning}`)));
  return el("button", { ...look, ...attributes, click: open || explain }, mark.symbol, beside?.symbol);
}

const rowKey = ({ torch, variant, source, name }) => [torch, variant, source, name].join(" ");
const rowHead = ({ cell: { torch, variant, source, name }, defects }) => [
  el("b", {}, torch),
  " ",
  el("small", {}, [variant, source, name].filter(Boolean).join(" ")),
  defects && el("span", { class: "defect", title: DEFECT.label }, ` ${DEFECT.symbol}`),
];
const absenceKey = (cell, cuda) =>
  [platformOf(cell), cell.source, cell.torch, cell.python, cuda].join();
const absences = new Map(
  facts.table.no_build.map((absent) => [absenceKey(absent, absent.cuda), absent]),
);

function buildGrid(builds, everyCell) {
  const pythons = unique(everyCell.map(({ cell }) => cell.python)).sort(compareVersions);
  const at = (row, python) => {
    const entry = row.find(({ cell }) => cell.python === python);
    const cell = { ...row[0].cell, python };
    const place = describe(cell);
    if (entry) {
      const open = () => openCell(entry.id);
      const beside = passedEarlier(entry) ? EARLIER_LOCK : null;
      return square("state", entry.state, place, open, { "data-cell": entry.id }, beside);
    }
    const absent =
      absences.get(absenceKey(cell, cell.variant)) ?? absences.get(absenceKey(cell, "all"));
    if (!absent) return square("state", "unknown", place);
    return square("state", "no-build", place, () =>
      openDialog(place, el("p", {}, `No build: ${absent.reason}`)),
    );
  };
  const rows = builds.map((row) => [rowHead(row[0]), pythons.map((python) => at(row, python))]);
  return grid("torch \\ Python", pythons, rows);
}

function footnotes(shown) {
  const notes = shown.flatMap(({ id, cell: { torch, variant, source } }) =>
    defectsOf(id).map((text) => `torch ${torch} ${variant} from ${source}: ${text}`),
  );
  return unique(notes).map((note) => el("p", {}, `${DEFECT.symbol} Known defect of ${note}`));
}

function gpuGrid(builds) {
  const cudaBuilds = builds
    .map((row) => row.filter((entry) => entry.lock_digest && hasCuda(entry.cell)))
    .filter((row) => row.length);
  const isKnown = (capability) =>
    cudaBuilds.flat().some(({ id }) => fitOf(id, capability).support !== "unknown");
  const capabilities = facts.guide.capabilities.filter(Boolean).filter(isKnown);
  const at = (row, capability) => {
    const having = ({ name }) => row.find(({ id }) => fitOf(id, capability).support === name);
    const mark = facts.marks.support.find(having);
    const { torch, variant } = row[0].cell;
    const place = `torch ${torch} ${variant} on compute capability ${capability}`;
    return square("support", mark.name, place, () => openCell(having(mark).id));
  };
  const head = (capability) => {
    const title = Object.keys(facts.cards)
      .filter((card) => facts.cards[card] === capability)
      .join(", ");
    return el("span", { title }, capability, el("small", {}, facts.examples[capability]));
  };
  const rows = cudaBuilds.map((row) => [
    rowHead(row[0]),
    capabilities.map((capability) => at(row, capability)),
  ]);
  return capabilities.length
    ? grid("torch \\ GPU", capabilities.map(head), rows)
    : el("p", { class: "quiet" }, "No CUDA build with known architectures matches the filters.");
}

function checkpointGrid(exchanges) {
  const found = new Map(exchanges.map((each) => [`${each.reader} ${each.writer}`, each]));
  const side = (key) => unique(exchanges.map((each) => each[key])).sort(compareVersions);
  const writers = side("writer");
  const at = (reader, writer) => {
    const exchange = found.get(`${reader} ${writer}`);
    const place = `torch ${reader} loading from ${writer}`;
    if (!exchange)
      return square("state", "unknown", place, () => openDialog(place, el("p", {}, "Not tried.")));
    const formats = Object.entries(exchange.formats).map(([name, outcomes]) => [
      name,
      outcomes.join("; "),
    ]);
    return square("exchange", exchange.state, place, () => openDialog(place, pairs(formats)));
  };
  const rows = side("reader").map((reader) => [
    el("b", {}, reader),
    writers.map((w) => at(reader, w)),
  ]);
  return grid("loads \\ saved", writers, rows);
}

connect($("filters"), (filters) => {
  const onPlatform = facts.table.cells.filter(({ cell }) => platformOf(cell) === filters.os);
  const shown = onPlatform.filter(({ cell }) =>
    ["variant", "source"].every((key) => !filters[key] || filters[key] === cell[key]),
  );
  const builds = [...groupBy(shown, ({ cell }) => rowKey(cell)).values()];
  fill($("build-grid"), buildGrid(builds, onPlatform));
  fill($("defects"), footnotes(shown));
  fill($("gpu-grid"), gpuGrid(builds));
});
if ($("checkpoint-grid")) fill($("checkpoint-grid"), checkpointGrid(facts.table.checkpoints));
