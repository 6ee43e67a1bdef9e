// The elements that both benchmark pages have. Text from a model is inserted only as text nodes.
import { describeAdapter } from "../engines.mjs";

export const selectElement = (selector) => document.querySelector(selector);

export function createElement(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

/** Runs `action` with the form disabled, and displays the text that it returns or the error that it throws. */
export async function runWithStatus(statusText, action) {
  selectElement("fieldset").disabled = selectElement("table").hidden = true;
  selectElement("#failure").textContent = "";
  selectElement("#status").textContent = statusText;
  try {
    selectElement("#status").textContent = await action();
  } catch (error) {
    selectElement("#status").textContent = "";
    selectElement("#failure").textContent = error.message ?? error;
  }
  selectElement("fieldset").disabled = !adapter;
}

/** Shows the result table. Each of `rows` is a heading and the text of its cells. */
export function showTable(rows) {
  const createRow = ([heading, ...cells]) =>
    createElement("tr", createElement("th", heading), ...cells.map((cell) => createElement("td", cell)));
  selectElement("tbody").replaceChildren(...rows.map(createRow));
  selectElement("table").hidden = false;
}

export async function downloadModel(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} returned status ${response.status}.`);
  return response.blob();
}

/** The result of `describeAdapter`, once `showAdapter` has found one. */
export let adapter;

export function showAdapter() {
  return runWithStatus("Looking for a GPU…", async () => {
    adapter = await describeAdapter();
    selectElement("#adapter").textContent =
      `Adapter: ${adapter.name}. Optional features: ${adapter.features.join(", ") || "none"}.`;
    if (adapter.isSoftware) {
      selectElement("#software").textContent =
        "This is a software adapter: the CPU emulates a GPU. Runs can take minutes, and their times do not predict those of a GPU.";
    }
    return "";
  });
}
