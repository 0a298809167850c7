// The form at the top, and its answer.

const MOST_ALTERNATIVES = 3;
const buildOf = ({ cell }) => `${cell.torch} ${cell.variant} ${cell.source}`;
const opener = (entry, text) =>
  el("button", { type: "button", class: "link", click: () => openCell(entry.id) }, text);

function showAnswer(form) {
  const machine = readMachine(form);
  if (machine.problem) return fill($("answer"), el("p", { class: "problem" }, machine.problem));
  const { choices, rejected } = pick(machine);
  const [best] = choices;
  const isNewer = ({ entry }) =>
    !best || compareVersions(entry.cell.torch, best.entry.cell.torch) > 0;
  fill(
    $("answer"),
    el(
      "p",
      { class: "eyebrow" },
      `${best ? "Best build" : "No build fits"} · ${summarise(machine)}`,
    ),
    best ? [bestChoice(best), alternatives(choices, isNewer)] : noFit(rejected),
    reasons(best ? "Why not newer" : "Why not", rejected.filter(isNewer)),
  );
}

function summarise({ names, driver }) {
  const cards = names.map((name) =>
    cardNamed(name)
      ? `${cardNamed(name)} (${capabilityOf(name)})`
      : `compute capability ${capabilityOf(name)}`,
  );
  return [unique(cards).join(" + ") || "no GPU", driver && `driver ${driver}`]
    .filter(Boolean)
    .join(", ");
}

const bestChoice = ({ entry, evidence, basis, caveats }) =>
  el(
    "div",
    { id: "best", "data-cell": entry.id },
    el("h2", {}, describe(entry.cell)),
    el("p", {}, pill(evidence), " ", sentence(`it ${basis}`)),
    command(entry.install),
    list(caveats, "caveats"),
    opener(entry, "Probes, build facts and the hashed lock"),
  );

// The next best, and the newest if weaker evidence ranks it below those.
function alternatives(choices, isNewer) {
  const builds = [...groupBy(choices, (choice) => buildOf(choice.entry)).values()].map((g) => g[0]);
  const newest = builds
    .filter(isNewer)
    .sort((a, b) => compareVersions(b.entry.cell.torch, a.entry.cell.torch));
  const shown = unique([...builds.slice(1, 1 + MOST_ALTERNATIVES), ...newest.slice(0, 1)]);
  const line = ({ entry, evidence }) => [
    opener(entry, describe(entry.cell)),
    el("span", { class: "quiet" }, ` ${entry.cell.source} `),
    pill(evidence),
  ];
  return shown.length > 0 && [el("h3", {}, "Also fit"), list(shown.map(line), "plain")];
}

function noFit(rejected) {
  const advice = unique(rejected.map(({ objection }) => objection.advice).filter(Boolean));
  return [
    el("h2", { id: "no-fit" }, "Nothing in this table suits that machine"),
    list(rejected.length ? advice : [facts.nothingMatches], "caveats"),
  ];
}

function reasons(title, rejected) {
  // Where a release's CUDA build was rejected too, its reason is the answer.
  const isCuda = ({ entry }) => hasCuda(entry.cell);
  const withCuda = new Set(rejected.filter(isCuda).map(({ entry }) => entry.cell.torch));
  const telling = rejected.filter((each) => isCuda(each) || !withCuda.has(each.entry.cell.torch));
  const lines = [...groupBy(telling, ({ objection }) => objection.text)].map(([text, group]) => {
    const releases = unique(group.map(({ entry }) => entry.cell.torch));
    const named =
      releases.length > 3
        ? `${releases.length} releases, ${releases.at(-1)} to ${releases[0]}`
        : releases.join(", ");
    return [opener(group[0].entry, named), `: ${text}`];
  });
  return lines.length > 0 && [el("h3", {}, title), list(lines, "plain")];
}

function takeSmi(text) {
  const { gpus, driver, windows } = readSmi(text);
  const fields = $("machine").elements;
  if (gpus.length) fields.gpu.value = gpus.join(", ");
  if (gpus.length || driver) fields.driver.value = driver ?? "";
  const option = windows && [...fields.platform.options].find((o) => o.value.startsWith("windows"));
  if (option) option.selected = true;
  const found = [...gpus, driver && `driver ${driver}`].filter(Boolean).join(", ");
  const missing = gpus.length ? "" : " No GPU name was found; try nvidia-smi -L.";
  $("smi-read").textContent = text.trim() && `${found && `Read: ${found}.`}${missing}`;
}

// These run before the event reaches the form, which then shows the answer.
$("smi").addEventListener("input", ({ target }) => takeSmi(target.value));
$("machine").elements.gpu.addEventListener("paste", (event) => {
  const text = event.clipboardData.getData("text");
  if (!/[\n|]/.test(text.trim())) return;
  event.preventDefault();
  $("smi").value = text;
  $("smi").dispatchEvent(new Event("input", { bubbles: true }));
});
$("more").open = ["torch", "from", "glibc"].some(fromUrl);
connect($("machine"), showAnswer);
