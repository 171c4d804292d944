// One model's answer, with the probability of each class.

import { element, number, percent, say } from "./dom.js";
import { readsNumbers } from "./tasks.js";

const MOST_CLASSES = 1000;

export class Card {
  #label = element("p", { className: "label" });
  #verdict = element("p", { className: "verdict" });
  #caption = element("p", { className: "caption" });
  #bars = element("ol", { className: "bars" });
  #barOf = new Map(); // by class name

  constructor(model, onOpen) {
    this.model = model;
    this.opener = element("button", { type: "button", ariaLabel: `Layers of ${model.name}`, onclick: onOpen }, "Layers");
    this.#bars.ariaLabel = "Probability of each class";
    if (readsNumbers(model)) this.#bars.classList.add("upright");
    else this.#bars.tabIndex = 0; // it may scroll
    this.element = element(
      "article",
      { className: "card panel", ariaLabel: model.name },
      element("div", { className: "heading" }, element("h3", {}, model.name), element("p", {}, facts(model)), this.opener),
      element(
        "div",
        { className: "result" },
        element("div", { className: "answer" }, this.#label, this.#verdict),
        element("div", { className: "chart", hidden: !model.classes }, this.#caption, this.#bars),
      ),
    );
    this.showMessage("");
  }

  /** Show words in place of an answer. */
  showMessage(message, state = "waiting") {
    this.#showLabel("–", message, state);
    this.#showProbabilities(null, "");
  }

  /** Of a number's digits, the probabilities are those of the `chosen` one. */
  showAnswer(answer, chosen) {
    if (answer.label === null || answer.value === null) {
      return this.showMessage(this.model.kind === "table" ? "Fill in a field" : "No digit. Try it larger or clearer");
    }
    const unseen = answer.unseen ? `. New to the model: its ${answer.unseen.join(", ")}` : "";
    const outOfRange = answer.out_of_range ? `. Outside the training range: ${answer.out_of_range.join(", ")}` : "";
    const state = answer.unsure ? "unsure" : "sure";
    if ("value" in answer) {
      return this.#showLabel(number(answer.value), (this.model.target ?? "") + outOfRange + unseen, state);
    }
    const verdict = `${percent(answer.confidence)}${answer.unsure ? ", unsure" : ""}${outOfRange}${unseen}`;
    this.#showLabel(answer.label, verdict, state);
    const digits = answer.digits ?? [];
    if (digits.length < 2) return this.#showProbabilities(answer, "");
    this.#showProbabilities(digits[chosen], `Digit ${chosen + 1} of ${digits.length}`);
  }

  /** Return the answer in words, for a screen reader. */
  spoken() {
    return `${this.model.name}: ${this.#label.textContent}, ${this.#verdict.textContent}.`;
  }

  #showLabel(label, verdict, state) {
    this.element.dataset.state = state;
    this.#label.textContent = label;
    this.#label.dataset.length = label.length > 12 ? "long" : label.length > 4 ? "medium" : "short";
    this.#verdict.textContent = verdict;
  }

  #showProbabilities(choice, caption) {
    say(this.#caption, caption);
    const probabilityOf = (name) => choice?.probabilities[name] ?? 0;
    const names = [...(this.model.classes ?? [])];
    if (names.length > 10) names.sort((one, other) => probabilityOf(other) - probabilityOf(one));
    const bars = names.slice(0, MOST_CLASSES).map((name) => {
      if (!this.#barOf.has(name)) this.#barOf.set(name, newBar(name));
      const bar = this.#barOf.get(name);
      const probability = probabilityOf(name);
      const text = readsNumbers(this.model) ? `${Math.round(100 * probability)}%` : percent(probability);
      bar.style.setProperty("--probability", probability);
      bar.classList.toggle("best", name === choice?.label);
      bar.classList.toggle("unsure", Boolean(choice?.unsure));
      bar.classList.toggle("slight", probability < 0.005);
      bar.lastChild.textContent = choice ? text : "";
      bar.title = choice ? `${name}: ${percent(probability)}` : name;
      return bar;
    });
    // Bars that stay in place glide to their new length.
    if (bars.some((bar, index) => bar !== this.#bars.children[index])) this.#bars.replaceChildren(...bars);
  }
}

function newBar(name) {
  const parts = [["name", name], ["track", ""], ["value", ""]];
  return element("li", {}, ...parts.map(([className, text]) => element("span", { className }, text)));
}

function facts({ parameters, test }) {
  const parts = [`${parameters.toLocaleString("en")} parameters`];
  if (test?.accuracy != null) parts.push(`${(100 * test.accuracy).toFixed(1)}% test accuracy`);
  else if (test?.mae != null) parts.push(`test MAE ${number(test.mae, 3)}`);
  return parts.join(" · ");
}
