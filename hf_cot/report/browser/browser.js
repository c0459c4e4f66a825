// The browser of predictions. page.py writes the files that it reads, and entries.py reaches every verdict.
// Texts reach the page only as text nodes, so none is ever read as HTML.
"use strict";

const PAGE_SIZE = 25;
const SAMPLES_AT_FIRST = 3;
const SAMPLES_A_CLICK = 50;
const FILES_KEPT = 128; // a file of texts has about a million characters
const FILES_AHEAD = 4; // loaded while an earlier one is searched
const TYPING_PAUSE_MS = 150;
const EXCERPT = 400; // characters shown of a long text's start, of its first match, and of its end
const SHORT_STEP = 24; // steps up to so many characters share a line

// By the letters of entries.py.
const VERDICTS = {
  r: { words: "right", style: "right" },
  u: { words: "right answer", style: "right" },
  l: { words: "right answer, wrong chain", style: "wrong-chain" },
  w: { words: "wrong", style: "wrong" },
  c: { words: "cut off", style: "cut-off" },
};
const RIGHT = /[rul]/;
const KINDS = [
  { name: "right", words: "right answer", letters: RIGHT },
  { name: "wrong-chain", words: "right answer, wrong chain", letters: /l/, unknownIf: /u/ },
  { name: "wrong", words: "wrong answer", letters: /[wc]/ },
  { name: "cut-off", words: "cut off", letters: /c/ },
];

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const INDEXES = new Map(JSON.parse(byId("indexes").textContent)); // from a run's label to its file

// Loading

const files = new Map(); // the least recently used comes first

/** Each file is a script that calls this. */
function receive(packed) {
  document.currentScript.packed = packed;
}

async function readFile(file) {
  const script = document.createElement("script");
  try {
    await new Promise((onload, onerror) => document.head.append(Object.assign(script, { onload, onerror, src: file })));
    const binary = atob(script.packed);
    const bytes = new Uint8Array(binary.length);
    for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
    return await new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
  } catch {
    files.delete(file);
    throw new Error(`${file} is missing or damaged. Reload this page, or write the report again.`);
  } finally {
    script.remove();
  }
}

function load(file) {
  const content = files.get(file) ?? readFile(file);
  files.delete(file);
  files.set(file, content);
  if (files.size > FILES_KEPT) files.delete(files.keys().next().value);
  return content;
}

/** A run's questions, each with its verdicts, and with the `file` and the `place` in it where its texts are. */
async function questionsOf(label) {
  const { splits, parts } = await load(INDEXES.get(label));
  const questions = splits.flatMap(({ name, numbers, verdicts }) =>
    numbers.map((number, at) => ({ split: name, line: at + 1, number, verdicts: verdicts[at] })),
  );
  let next = 0;
  for (const { file, questions: count } of parts) {
    for (let place = 0; place < count; place++) Object.assign(questions[next++], { file, place });
  }
  return questions;
}

// Choosing rows. A row is a list with a question of each run, which is undefined where a run was not asked it.

/** A question that a split repeats is paired in order. */
function paired(first, second) {
  const key = (question) => `${question.split} ${question.number}`;
  const rows = first.map((question) => [question, undefined]);
  const waiting = new Map();
  for (const row of rows) {
    const alike = waiting.get(key(row[0]));
    if (alike) alike.push(row);
    else waiting.set(key(row[0]), [row]);
  }
  for (const question of second) {
    const row = waiting.get(key(question))?.shift();
    if (row) row[1] = question;
    else rows.push([undefined, question]);
  }
  return rows;
}

const splitOf = (row) => (row[0] ?? row[1]).split;

/** The choices of the list of verdicts. One that is about a single run has its `side` and its `letters`. */
function filtersFor(hasSecond) {
  const ofSide = (side, start) =>
    KINDS.map((kind) => ({
      ...kind,
      side,
      name: side ? `second-${kind.name}` : kind.name,
      words: start + kind.words,
      keeps: (row) => row[side] && kind.letters.test(row[side].verdicts),
    }));
  const any = { name: "", words: "any", keeps: () => true };
  if (!hasSecond) return [any, ...ofSide(0, "")];
  const solved = (byFirst, bySecond) => (row) =>
    row[0] && row[1] && RIGHT.test(row[0].verdicts) === byFirst && RIGHT.test(row[1].verdicts) === bySecond;
  return [
    any,
    { name: "both", words: "both right", keeps: solved(true, true) },
    { name: "only-first", words: "only the first right", keeps: solved(true, false) },
    { name: "only-second", words: "only the second right", keeps: solved(false, true) },
    { name: "neither", words: "neither right", keeps: solved(false, false) },
    { name: "unpaired", words: "asked of only one", keeps: (row) => !(row[0] && row[1]) },
    ...ofSide(0, "first: "),
    ...ofSide(1, "second: "),
  ];
}

/** A count of 0 must not claim that no chain is wrong, where chains are not judged. */
function countText(filter, rows) {
  const count = rows.reduce((sum, row) => (filter.keeps(row) ? sum + 1 : sum), 0);
  const isPartial = filter.unknownIf && rows.some((row) => filter.unknownIf.test(row[filter.side]?.verdicts ?? ""));
  if (!isPartial) return number(count);
  return count ? `${number(count)} or more` : "not judged";
}

/** What was typed is a phrase, in any letter case and with any spacing, and never a regular expression. */
function patternOf(typed, wholeWords) {
  if (!typed.trim()) return null;
  const escaped = typed.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const phrase = escaped.replace(/\s+/g, "\\s+");
  const letter = "[\\p{L}\\p{M}\\p{N}_]";
  return new RegExp(wholeWords ? `(?<!${letter})${phrase}(?!${letter})` : phrase, "giu");
}

const holds = (text, pattern) => Boolean(pattern && text) && text.search(pattern) >= 0;
const outputHolds = (output, pattern) =>
  holds(output.text, pattern) || holds(output.answer, pattern) || holds(output.notes, pattern);
const textsHold = (texts, pattern) =>
  holds(texts.question, pattern) ||
  holds(texts.answer, pattern) ||
  texts.steps.some((step) => holds(step, pattern)) ||
  texts.outputs.some((output) => outputHolds(output, pattern));

/** Reads one file after another, so that long traces need not fit in memory. Stops early if it is outdated. */
async function searched(rows, pattern, isOutdated) {
  const byFile = new Map();
  for (const row of rows) {
    for (const question of row) {
      if (!question) continue;
      if (!byFile.has(question.file)) byFile.set(question.file, []);
      byFile.get(question.file).push({ row, place: question.place });
    }
  }
  const names = [...byFile.keys()];
  const found = new Set();
  let reported = performance.now();
  for (const [done, file] of names.entries()) {
    for (const later of names.slice(done, done + FILES_AHEAD)) load(later).catch(() => {}); // it fails in its turn
    const part = await load(file);
    if (isOutdated()) return [];
    for (const { row, place } of byFile.get(file)) if (textsHold(part[place], pattern)) found.add(row);
    if (performance.now() - reported > 1000) {
      byId("status").textContent = `Searching: ${Math.round((100 * done) / names.length)}%`;
      reported = performance.now();
    }
  }
  return rows.filter((row) => found.has(row));
}

// Drawing

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

/** The button gives way to what `more` makes, which takes the keyboard's focus over. */
function moreButton(words, more) {
  const button = Object.assign(element("button", "", words), { type: "button" });
  button.onclick = () => {
    const shown = Object.assign(more(), { tabIndex: -1 });
    button.replaceWith(shown);
    shown.focus({ preventScroll: true });
  };
  return button;
}

function highlighted(text, pattern) {
  const nodes = [];
  let end = 0;
  for (const match of pattern ? text.matchAll(pattern) : []) {
    nodes.push(text.slice(end, match.index), element("mark", "", match[0]));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

/** A long text shows its start, its first match and its end, with buttons for what lies between. */
function textNode(tag, text, pattern) {
  const whole = (at) => (text.codePointAt(at - 1) > 0xffff ? at + 1 : at); // never half of a character
  const match = pattern && text.matchAll(pattern).next().value;
  const aroundMatch = match ? [[match.index - EXCERPT / 2, match.index + match[0].length + EXCERPT / 2]] : [];
  const nodes = [];
  let [start, end] = [0, whole(EXCERPT)];
  for (const [from, to] of [...aroundMatch, [text.length - EXCERPT, text.length]]) {
    if (from - end > EXCERPT) {
      const between = text.slice(end, whole(from));
      const show = () => element("span", "", highlighted(between, pattern));
      nodes.push(highlighted(text.slice(start, end), pattern));
      nodes.push(moreButton(`Show ${number(between.length)} more characters`, show));
      start = whole(from);
    }
    end = Math.max(end, whole(to));
  }
  return element(tag, "text", nodes.flat(), highlighted(text.slice(start), pattern));
}

const named = (name, ...children) => element("div", "", element("span", "name-of", `${name} `), ...children);

function folded(name, content, open) {
  return Object.assign(element("details", "", element("summary", "", name), content), { open });
}

const areShort = (steps) => steps.every((step) => step.length <= SHORT_STEP);

function stepsNode(steps, pattern, wrong) {
  const items = steps.map((step) => element("li", "", textNode("bdi", step, pattern)));
  if (wrong) {
    items[wrong.place] ??= element("li", "", "…");
    items[wrong.place].className = "wrong-step";
  }
  return element("ol", areShort(steps) ? "steps short" : "steps", items);
}

function trueChainNode(steps, pattern) {
  if (!steps.length) return null;
  if (areShort(steps)) return named("True steps", stepsNode(steps, pattern));
  const hasMatch = steps.some((step) => holds(step, pattern));
  return folded("True steps", stepsNode(steps, pattern), hasMatch);
}

function outputNode({ output, letter, name }, pattern) {
  const { text, answer, notes, steps, wrong } = output;
  const verdict = element("strong", "", VERDICTS[letter].words);
  const given = answer ? [element("span", "name-of", " · Answer "), textNode("bdi", answer, pattern)] : [];
  return element(
    "div",
    `output ${VERDICTS[letter].style}`,
    element("p", "", name && element("span", "name-of", `${name} · `), verdict, given),
    text ? textNode("div", text, pattern) : element("p", "note", "The output is empty."),
    wrong && named("Steps", stepsNode(steps, pattern, wrong)),
    wrong && textNode("p", `Step ${wrong.place + 1} ${wrong.fault}`, null),
    notes && element("p", "note", highlighted(notes, pattern)),
  );
}

function outputsNode(outputs, count, pattern) {
  const rest = outputs.slice(count);
  const words = `Show ${counted(Math.min(rest.length, SAMPLES_A_CLICK), "more sample")}`;
  const more = rest.length > 0 && moreButton(words, () => outputsNode(rest, SAMPLES_A_CLICK, pattern));
  const shown = outputs.slice(0, count).map((output) => outputNode(output, pattern));
  return element("div", "", shown, more);
}

/** Of several samples, those that were asked for by verdict or by search come first. */
function sideNodes({ verdicts }, texts, letters, pattern) {
  const hasSamples = verdicts.length > 1;
  const outputs = texts.outputs.map((output, at) => ({
    output,
    letter: verdicts[at],
    name: hasSamples && `Sample ${at + 1}`,
    rank: 2 * Boolean(letters?.test(verdicts[at])) + outputHolds(output, pattern),
  }));
  const right = outputs.filter(({ letter }) => RIGHT.test(letter)).length;
  outputs.sort((one, other) => other.rank - one.rank);
  return [
    hasSamples && element("p", "", `Right answers: ${number(right)} of ${counted(outputs.length, "sample")}`),
    outputsNode(outputs, SAMPLES_AT_FIRST, pattern),
    texts.prompt && folded("Prompt", textNode("div", texts.prompt, null), false),
  ];
}

async function rowNode(row, labels, filter, pattern) {
  const texts = await Promise.all(row.map(async (side) => side && (await load(side.file))[side.place]));
  const [{ split, line }, { question, steps, answer }] = [row[0] ?? row[1], texts[0] ?? texts[1]];
  // Two runs may have been taught different chains for one question.
  const shareSteps = texts.every((own) => !own || JSON.stringify(own.steps) === JSON.stringify(steps));
  const asked = element(
    "div",
    "question",
    element("h2", "", `${split}, question ${number(line)}`),
    textNode("div", question, pattern),
    shareSteps && trueChainNode(steps, pattern),
    named("True answer", textNode("bdi", answer, pattern)),
  );
  const sides = row.map((side, at) =>
    element(
      "div",
      "side",
      row.length > 1 && element("h3", "", at ? "Second: " : "First: ", element("bdi", "", labels[at])),
      !shareSteps && trueChainNode(texts[at].steps, pattern),
      side
        ? sideNodes(side, texts[at], filter.side === at ? filter.letters : null, pattern)
        : element("p", "note", "It was not asked this question."),
    ),
  );
  return element("article", "", asked, sides);
}

// The choices, which the address keeps, so that a view can be reloaded and linked to.

const FIELDS = ["first", "second", "split", "verdict", "search"];
const remembered = { runs: {}, search: {} }; // the last result of each slow stage, with its key
let choices;
let latestUpdate = 0;

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  choices = Object.fromEntries([...FIELDS, "words"].map((name) => [name, given.get(name) ?? ""]));
  choices.page = Number(given.get("page"));
  if (!INDEXES.has(choices.first)) choices.first = INDEXES.keys().next().value;
  if (!INDEXES.has(choices.second)) choices.second = "";
  for (const name of FIELDS) byId(name).value = choices[name];
  byId("words").checked = Boolean(choices.words);
}

function writeAddress() {
  const given = Object.entries(choices).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(given)}`);
}

/** Options that stay are changed in place, so that a list that is open or being read out is not disturbed. */
function setOptions(name, options) {
  const select = byId(name);
  select.length = options.length;
  options.forEach(([value, text], at) => Object.assign(select.options[at], { value, text }));
  select.value = choices?.[name] ?? "";
}

async function rowsOf(labels) {
  const [first, second] = await Promise.all(labels.map(questionsOf));
  const rows = second ? paired(first, second) : first.map((question) => [question]);
  const sizes = new Map();
  for (const row of rows) sizes.set(splitOf(row), (sizes.get(splitOf(row)) ?? 0) + 1);
  return { rows, sizes };
}

async function show(isOutdated) {
  const labels = [choices.first, choices.second].filter(Boolean);
  const runsKey = JSON.stringify(labels);
  if (remembered.runs.key !== runsKey) {
    const runs = await rowsOf(labels);
    if (isOutdated()) return;
    remembered.runs = { key: runsKey, ...runs };
  }
  const { rows, sizes } = remembered.runs;
  if (!sizes.has(choices.split)) choices.split = "";
  const splits = [...sizes].map(([name, size]) => [name, `${name} (${number(size)})`]);
  setOptions("split", [["", `all (${number(rows.length)})`], ...splits]);

  const inSplit = choices.split ? rows.filter((row) => splitOf(row) === choices.split) : rows;
  const pattern = patternOf(choices.search, choices.words);
  const filters = filtersFor(labels.length > 1);
  const searchKey = JSON.stringify([labels, choices.split, String(pattern)]);
  if (remembered.search.key !== searchKey) {
    const found = pattern ? await searched(inSplit, pattern, isOutdated) : inSplit;
    if (isOutdated()) return;
    const options = filters.map((filter) => [filter.name, `${filter.words} (${countText(filter, found)})`]);
    remembered.search = { key: searchKey, found, options };
  }
  const filter = filters.find(({ name }) => name === choices.verdict) ?? filters[0];
  choices.verdict = filter.name;
  setOptions("verdict", remembered.search.options);

  const kept = remembered.search.found.filter(filter.keeps);
  const pages = Math.max(1, Math.ceil(kept.length / PAGE_SIZE));
  const page = Math.min(Math.max(1, Math.floor(choices.page) || 1), pages);
  const onPage = kept.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
  const nodes = await Promise.all(onPage.map((row) => rowNode(row, labels, filter, pattern)));
  if (isOutdated()) return;
  choices.page = page;
  byId("questions").replaceChildren(...nodes);
  byId("status").textContent = `${number(kept.length)} of ${counted(inSplit.length, "question")}`;
  Object.assign(byId("page"), { value: page, max: pages });
  byId("pages").textContent = number(pages);
  byId("previous").setAttribute("aria-disabled", page === 1);
  byId("next").setAttribute("aria-disabled", page === pages);
  writeAddress();
}

/** Only the latest call changes the page. */
async function update(pause = 0) {
  const own = ++latestUpdate;
  const isOutdated = () => own !== latestUpdate;
  byId("questions").setAttribute("aria-busy", true);
  if (pause) await new Promise((resolve) => setTimeout(resolve, pause));
  try {
    if (!isOutdated()) await show(isOutdated);
  } catch (error) {
    if (isOutdated()) return;
    byId("questions").replaceChildren();
    byId("status").textContent = error.message;
  }
  if (!isOutdated()) byId("questions").setAttribute("aria-busy", false);
}

async function turnTo(page) {
  choices.page = page;
  await update();
  const above = document.querySelector("main").getBoundingClientRect().top;
  if (above < 0) scrollBy(0, above);
}

function choose(name, value, pause) {
  Object.assign(choices, { [name]: value, page: 1 });
  update(pause);
}

function start() {
  const runs = [...INDEXES.keys()].map((label) => [label, label]);
  setOptions("first", runs);
  setOptions("second", [["", "none"], ...runs]);
  for (const select of document.querySelectorAll("select")) select.onchange = () => choose(select.id, select.value);
  byId("search").oninput = ({ target }) => choose("search", target.value, TYPING_PAUSE_MS);
  byId("words").onchange = ({ target }) => choose("words", target.checked ? "yes" : "");
  byId("choices").onsubmit = (event) => event.preventDefault();
  byId("previous").onclick = () => turnTo(choices.page - 1);
  byId("next").onclick = () => turnTo(choices.page + 1);
  byId("page").onchange = ({ target }) => turnTo(Number(target.value));
  window.onhashchange = () => {
    readAddress();
    update();
  };
  byId("status").textContent = "Loading";
  window.onhashchange();
}

start();
