// Reads a machine from what people type or paste. A test holds this to hardware.capability_of.

const wordsOf = (name) => name.toLowerCase().match(/[a-z]+|[0-9]+/g) ?? [];
const cardsByWords = new Map(Object.keys(facts.cards).map((c) => [wordsOf(c).join(" "), c]));
const longestName = Math.max(...Object.keys(facts.cards).map((card) => wordsOf(card).length));

function cardNamed(name) {
  const words = wordsOf(name).filter((word) => !facts.brands.includes(word));
  const hasSeries = [...facts.series, "titan"].includes(words[0]);
  const attempts = [words, ...(hasSeries ? [] : facts.series.map((series) => [series, ...words]))];
  for (const attempt of attempts) {
    for (let length = Math.min(attempt.length, longestName); length > 0; length--) {
      for (let start = 0; start + length <= attempt.length; start++) {
        const card = cardsByWords.get(attempt.slice(start, start + length).join(" "));
        if (card) return card;
      }
    }
  }
  return null;
}

function capabilityOf(name) {
  const given =
    name.match(/^(\d{1,2})\.(\d)$/) ?? name.match(/^(?:sm|compute)_?(\d{1,2})(\d)[af]?$/i);
  return given ? `${Number(given[1])}.${given[2]}` : facts.cards[cardNamed(name)];
}

function namesSeveral(name) {
  const cards = name.split(/\s+/).map((word) => /\d/.test(word) && cardNamed(word));
  return cards.some((card) => card && facts.cards[card] !== capabilityOf(name));
}

// The machine that pick() takes, or what is wrong with the form.
function readMachine(form) {
  const names = form.gpu
    .split(/[,+;&]| and |\b ?\/ ?\b/)
    .map((name) => name.trim().replace(/^\d{1,2} ?[xX] ?(?=\w)/, ""))
    .filter((n) => !/^(none)?$/i.test(n));
  const unknown = names.find((name) => !facts.guide.capabilities.includes(capabilityOf(name)));
  if (unknown) {
    const advice = "Choose a card from the list, or give its compute capability, such as 8.6.";
    return { problem: `“${unknown}” is not a GPU that this page knows. ${advice}` };
  }
  const several = names.find(namesSeveral);
  if (several) return { problem: `“${several}” names several GPUs. Put commas between them.` };
  if (form.driver && !/^\d{3}(\.\d{1,3}){0,2}$/.test(form.driver)) {
    return { problem: `“${form.driver}” is no driver version. Write it as 550.54.14, or 550.` };
  }
  if (form.glibc && !/^\d+\.\d+$/.test(form.glibc)) {
    return { problem: `“${form.glibc}” is no glibc version. Write it as 2.28.` };
  }
  return { ...form, source: form.from, names, capabilities: unique(names.map(capabilityOf)) };
}

const SMI_NAMES = [
  /\|\s+\d+\s+([^|\n]{1,60}?)\s+(?:On|Off|WDDM|TCC|MCDM)\s*\|/g, // the table
  /GPU \d+: (.{1,60}?) \(UUID/g, // -L
  /Product Name\s*: (.+)/g, // -q
];

// nvidia-smi's table of any age, its -L and -q forms, or its CSV.
function readSmi(pasted) {
  const text = pasted.replace(/(TX [1-5][06]\d)\.\.\./g, "$10"); // "RTX 208..." is cut short
  let names = SMI_NAMES.flatMap((form) => [...text.matchAll(form)].map((match) => match[1].trim()));
  if (!names.length) {
    names = text
      .split(/[,\n]/)
      .filter((field) => /^[^|]{0,60}$/.test(field) && /^\s*[a-z]/i.test(field));
    names = names.filter((field) => !/^\s*GPU-/.test(field) && cardNamed(field));
  }
  const driver =
    text.match(/(?:Driver|KMD) Version\s*:\s*(\d{3}\.\d+(?:\.\d+)?)/) ??
    text.match(/(?:^|,)\s*(\d{3}\.\d+(?:\.\d+)?)\s*(?:,|$)/m);
  return {
    gpus: unique(names.map((name) => cardNamed(name) ?? name)),
    driver: driver?.[1],
    windows: /\s(?:WDDM|TCC|MCDM)\s*\|/.test(text),
  };
}
