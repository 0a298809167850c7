// The steps of pick.py, over fits that Python worked out. No judgement is made here.

const EVIDENCE = ["locked", "inspected", "cpu", "gpu", "multi-gpu"];
const fitNumbers = new Map(facts.guide.cells);
const fitOf = (id, capability) =>
  facts.guide.fits[fitNumbers.get(id)[facts.guide.capabilities.indexOf(capability)]];

function pick(machine) {
  const choices = [];
  const rejected = [];
  for (const id of fitNumbers.keys()) {
    const entry = entries.get(id);
    if (!wanted(entry.cell, machine)) continue;
    const capabilities = machine.capabilities.length ? machine.capabilities : [""];
    const fits = capabilities.map((capability) => fitOf(id, capability));
    const objections = fits.flatMap((fit) => fit.objections);
    const objection = objections.find((each) => isFatal(each) && holds(each, machine));
    if (objection) rejected.push({ entry, objection });
    else choices.push({ entry, ...weakestOf(fits), caveats: caveatsOf(objections, machine) });
  }
  const strength = (choice) => EVIDENCE.indexOf(choice.evidence);
  choices.sort((a, b) => b.ranOnGpus - a.ranOnGpus || strength(b) - strength(a));
  return { choices, rejected };
}

const isFatal = (objection) => objection.fatal !== false;

const wanted = (cell, machine) =>
  platformOf(cell) === machine.platform &&
  ["python", "torch", "source"].every((key) => !machine[key] || machine[key] === cell[key]);

function weakestOf(fits) {
  const weakest = EVIDENCE.find((evidence) => fits.some((fit) => fit.evidence === evidence));
  const bases = fits.filter((fit) => fit.evidence === weakest).map((fit) => fit.basis);
  const evidence = weakest === "multi-gpu" && fits.length > 1 ? "gpu" : weakest;
  const ranOnGpus = fits.every((fit) => ["passed", "passed-earlier"].includes(fit.support));
  return { evidence, basis: unique(bases).join(" and "), ranOnGpus };
}

function caveatsOf(objections, machine) {
  const unchecked = {
    glibc: !machine.glibc,
    driver: machine.capabilities.length && !machine.driver,
  };
  const stands = (each) => holds(each, machine) || (isFatal(each) && unchecked[each.part]);
  return unique(objections.filter(stands).map((each) => each.text));
}

function holds({ part, minimum }, machine) {
  if (!part) return true;
  if (!machine[part]) return false;
  const needed = numbers(minimum).slice(0, numbers(machine[part]).length).join(".");
  return compareVersions(machine[part], needed) < 0;
}
