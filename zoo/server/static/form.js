// The form for one row of a table.

import { byId, element } from "./dom.js";

export class RowForm {
  #fields = new Map(); // by column name

  constructor(onChange) {
    const form = byId("row");
    form.oninput = onChange;
    form.onreset = () => setTimeout(onChange); // the fields change after this event
    form.onsubmit = (event) => {
      event.preventDefault();
      onChange();
    };
  }

  reset(columns) {
    this.#fields = new Map(columns.map((column) => [column.name, fieldFor(column)]));
    const labels = columns.map((column) => {
      const hints = [column.unit, column.decimal_mark === "," && "decimal comma"].filter(Boolean);
      const name = element("span", {}, column.name, " ", element("small", {}, hints.join(", ")));
      return element("label", {}, name, this.#fields.get(column.name));
    });
    byId("fields").replaceChildren(...labels);
  }

  /** The cells go as they were typed, and the server reads them as it reads a file's. */
  body() {
    return JSON.stringify([Object.fromEntries([...this.#fields].map(([name, field]) => [name, field.value]))]);
  }
}

function fieldFor(column) {
  if (column.type === "category") {
    const options = column.categories.filter(Boolean).map((category) => new Option(category, category));
    return element("select", {}, ...options, new Option("(not known)", ""));
  }
  const timeInputType = { date: "date", time: "time", datetime: "datetime-local" }[column.type];
  if (timeInputType) return element("input", { type: timeInputType, defaultValue: column.median });
  const typical = String(Number(column.median.toPrecision(12))).replace(".", column.decimal_mark);
  return element("input", { type: "text", defaultValue: typical, autocomplete: "off", spellcheck: false });
}
