// The page: whenever its input changes, it asks the picked models, and shows their answers.

import { Card } from "./card.js";
import { byId, element, say } from "./dom.js";
import { RowForm } from "./form.js";
import { showLayers } from "./layers.js";
import { Pad } from "./pad.js";
import { listenForFiles, openPhoto } from "./photos.js";
import { afterPause, oneAtATime } from "./pacing.js";
import { ask, CutOff, isCutOff, showCutOff } from "./server.js";
import { groupIntoTasks } from "./tasks.js";

const POLL_MILLISECONDS = 2000;
const SLOW_MILLISECONDS = 700;
const SLOW = "Working… A large photo, or a run's first answer, takes a few seconds";
const TITLES = { digits: "Your handwriting", images: "Your picture", table: "Your row" };
const EMPTY = { digits: "Draw to see its answer", images: "Give it a picture", table: "" };

let listing = ""; // the models, as the server last listed them
let tasks = new Map();
let task = null;
let cards = [];
let body = null; // the input, as it was last sent
let results = []; // for each card, the server's `answers` and `seen`, or an `error`
let chosenDigit = 0; // whose probabilities and layers are shown
let opened = null; // the model whose layers are shown

const askModels = oneAtATime(answerInput);
const askLayers = oneAtATime(answerLayers);
const askLayersAtPause = afterPause(askLayers, 200); // the layers take long, and would hold up the next stroke's answer
const speakAtPause = afterPause(speak, 600);
const pad = new Pad(askModels);
const form = new RowForm(askModels);

async function answerInput() {
  if (!task) return;
  const asked = cards;
  const query = cards.map((card) => ["model", card.model.name]);
  const slow = setTimeout(() => asked.forEach((card) => card.showMessage(SLOW)), SLOW_MILLISECONDS);
  let answered = [];
  let problem = "";
  try {
    body = task.kind === "table" ? form.body() : pad.body();
    if (body) answered = await ask("explain", query, body);
  } catch (error) {
    if (!(error instanceof CutOff)) problem = error.message;
  }
  clearTimeout(slow);
  if (asked !== cards) return; // other models have been picked since, and another round follows
  if (labelsOf(answered) !== labelsOf(results)) chosenDigit = mostTellingDigit(answered);
  results = answered;
  say(byId("problem"), problem);
  showResults();
  askLayersAtPause();
  speakAtPause();
}

function labelsOf(results) {
  return JSON.stringify(results.map((result) => result.answers?.[0].label));
}

/** Return the first digit on which the models differ, or else the last, which is the one being written. */
function mostTellingDigit(results) {
  const [digits = [], ...others] = results.map((result) => result.answers?.[0].digits).filter(Boolean);
  const disputed = digits.findIndex(({ label }, index) => others.some((other) => other[index].label !== label));
  return disputed >= 0 ? disputed : Math.max(digits.length - 1, 0);
}

function showResults() {
  const leading = results.find((result) => result.answers);
  const digits = leading?.answers[0].digits ?? [];
  cards.forEach((card, index) => {
    const result = results[index];
    if (!result) card.showMessage(body ? "No answer" : EMPTY[task.kind]);
    else if (result.error) card.showMessage(result.error, "failed");
    else card.showAnswer(result.answers[0], chosenDigit);
  });
  pad.showBoxes(digits, chosenDigit);
  showSeen(leading?.seen, digits);
}

function showSeen(seen, digits) {
  const focused = [...byId("seen").children].indexOf(document.activeElement);
  const tiles = (seen ?? []).map((src, index) => {
    if (seen.length === 1) return element("img", { src, alt: "The network's input" });
    const image = element("img", { src, alt: `Digit ${index + 1}, read as ${digits[index]?.label}` });
    const onclick = () => chooseDigit(index);
    return element("button", { type: "button", ariaPressed: String(index === chosenDigit), onclick }, image);
  });
  byId("seen").replaceChildren(...tiles);
  tiles[focused]?.focus();
  byId("seen-note").textContent = noteOnSeen(seen);
}

function noteOnSeen(seen) {
  if (task.kind !== "digits") return "The picture is resized as those in training were.";
  if (seen?.length === 0) return "No digit was found. Write larger, or take the photo closer and in even light.";
  if (seen?.length > 1) return "Choose a digit to see its probabilities and its layers.";
  return "Each digit is cut out, fitted into 28 × 28 pixels and centred, as MNIST's are.";
}

function chooseDigit(index) {
  chosenDigit = index;
  showResults();
  askLayers();
}

function speak() {
  byId("spoken").textContent = body ? cards.map((card) => card.spoken()).join(" ") : "";
}

async function answerLayers() {
  const model = opened;
  if (!model) return;
  const note = byId("inside-note");
  const slow = setTimeout(() => say(note, "Loading Keras, which takes a few seconds the first time…"), SLOW_MILLISECONDS);
  let layers = [];
  let message = task.kind === "digits" ? "Draw a digit to see each layer's activations." : "Give it a picture first.";
  try {
    if (body) layers = await ask("layers", { model: model.name, example: chosenDigit }, body);
  } catch (error) {
    message = error.message;
  }
  clearTimeout(slow);
  if (model !== opened) return;
  say(note, layers.length ? "" : message);
  showLayers(layers, model.classes);
}

function openLayers(model) {
  opened = model;
  byId("inside").hidden = !model;
  for (const card of cards) card.opener.ariaExpanded = String(card.model.name === model?.name);
  if (!model) return;
  byId("inside-title").textContent = `Inside ${model.name}`;
  showLayers([]);
  askLayers();
}

function showCards() {
  const toggleLayers = (model) => {
    openLayers(model.name === opened?.name ? null : model);
    if (!opened) return;
    byId("inside-title").focus({ preventScroll: true });
    byId("inside").scrollIntoView();
  };
  const models = task.models.filter((model) => task.picked.has(model.name));
  cards = models.map((model) => new Card(model, () => toggleLayers(model)));
  results = [];
  byId("cards").replaceChildren(...cards.map((card) => card.element));
  openLayers(models.find((model) => model.name === opened?.name) ?? null);
  askModels();
}

function showChips() {
  const chips = task.models.map(({ name }) => {
    const box = element("input", { type: "checkbox", checked: task.picked.has(name) });
    box.onchange = () => {
      if (box.checked) task.picked.add(name);
      else if (task.picked.size > 1) task.picked.delete(name);
      else box.checked = true; // one model always stays
      showCards();
    };
    return element("label", {}, box, name);
  });
  byId("chips").replaceChildren(...chips);
  byId("choice").hidden = chips.length < 2;
}

function showTask(next) {
  if (next.key !== task?.key) {
    const isTable = next.kind === "table";
    byId("input-title").textContent = TITLES[next.kind];
    byId("row").hidden = !isTable;
    byId("picture-input").hidden = byId("seen-section").hidden = isTable;
    pad.reset(next.kind === "digits");
    if (isTable) form.reset(next.columns);
  }
  task = next;
  for (const tab of byId("tasks").children) tab.ariaCurrent = String(tab.value === task.key);
  showChips();
  showCards();
}

function showModels(models) {
  tasks = groupIntoTasks(models, tasks);
  const tabs = [...tasks.values()].map((one) =>
    element("button", { type: "button", value: one.key, onclick: () => showTask(one) }, one.title),
  );
  byId("tasks").replaceChildren(...tabs);
  byId("tasks").hidden = tabs.length < 2;
  byId("no-models").hidden = tabs.length > 0;
  document.querySelector("main").hidden = tabs.length === 0;
  if (tabs.length) showTask(tasks.get(task?.key) ?? tasks.values().next().value);
}

/** Look for runs that have finished, which also shows when the server has gone or come back. */
async function poll() {
  const models = document.hidden && listing ? null : await ask("models").catch(() => null);
  setTimeout(poll, POLL_MILLISECONDS);
  if (models && (JSON.stringify(models) !== listing || isCutOff())) {
    listing = JSON.stringify(models);
    showCutOff(false);
    showModels(models);
  }
}

listenForFiles(async (file) => {
  if (!task || task.kind === "table") return;
  byId("sheet").ariaBusy = "true";
  try {
    pad.showPhoto(await openPhoto(file));
  } catch (error) {
    say(byId("problem"), error.message);
  }
  byId("sheet").ariaBusy = "false";
});
byId("close-inside").onclick = () => {
  cards.find((card) => card.model.name === opened.name).opener.focus();
  openLayers(null);
};
poll();
