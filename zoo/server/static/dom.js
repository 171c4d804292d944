// Making elements. Strings become text and never markup, whatever a class or a column is called.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Show a message in an element, or hide the element if there is none. */
export function say(target, message) {
  if (target.textContent !== message) target.textContent = message;
  target.hidden = !message;
}

/** A probability is never shown as 0% or 100% unless it is that. */
export function percent(probability) {
  if (probability > 0.999 && probability < 1) return ">99.9%";
  if (probability < 0.001 && probability > 0) return "<0.1%";
  return `${Number((100 * probability).toFixed(1))}%`;
}

export const number = (value, digits = 6) => value.toLocaleString("en", { maximumSignificantDigits: digits });
