// Asking the server, and noticing when it is gone.

import { byId } from "./dom.js";

export class CutOff extends Error {}

/** Return the server's JSON. A refusal is thrown with its message. */
export async function ask(route, query = {}, body = undefined) {
  let response, answer;
  try {
    // A phone that leaves the network gets no error, only silence.
    const signal = AbortSignal.timeout(body ? 120_000 : 20_000);
    response = await fetch(`${route}?${new URLSearchParams(query)}`, { method: body ? "POST" : "GET", body, signal });
    answer = await response.json();
  } catch {
    showCutOff(true);
    throw new CutOff("No answer from the server.");
  }
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export const isCutOff = () => !byId("cut-off").hidden;

export function showCutOff(cutOff) {
  byId("cut-off").hidden = !cutOff;
  document.body.classList.toggle("cut-off", cutOff);
}
