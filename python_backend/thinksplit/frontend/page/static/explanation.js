import { element } from "./dom.js";

const PLACES = { reasoning: "thinking", content: "answer", call: "call", framing: "framing" };
const STARTS = {
  reasoning: "the prompt has opened the thinking",
  answer: "the reply begins with its answer",
  undecided: "the model may open a thinking block",
};

/** Shows what the server says in answer to `return_explanation`. */
export function explanationView({ prompt_tail, start_state, tokens, repairs, kept_as_text }) {
  const rows = [
    ["Prompt’s tail", element("span", "code tail", visible(prompt_tail, ""))],
    ["Start state", `${start_state}: ${STARTS[start_state]}`],
    ...notes("Repaired", repairs),
    ...notes("Kept as text", kept_as_text),
    ["Tokens", legend(), tokenList(tokens)],
  ];
  const list = element("dl");
  for (const [name, ...value] of rows) list.append(element("dt", "", name), element("dd", "", ...value));
  const view = element("details", "explanation", element("summary", "", "Why it was split this way"), list);
  view.open = true;
  return view;
}

function notes(title, meanings) {
  return Object.entries(meanings).map(([kind, meaning]) => [
    title,
    element("span", "note", `${kind}: ${meaning}`),
  ]);
}

function legend() {
  const keys = Object.entries(PLACES).map(([place, name]) => element("span", `key ${place}`, name));
  return element("div", "legend", ...keys);
}

function tokenList(tokens) {
  const list = element("div", "code tokens");
  for (const { id, text, place } of tokens) {
    const token = element("span", `token ${place}`, text === null ? "•" : visible(text, "\n"));
    token.title = `${PLACES[place]}, ${text === null ? "hidden by the server" : `token ${id}`}`;
    list.append(token);
  }
  return list;
}

function visible(text, lineBreak) {
  return text.replaceAll("\n", `↵${lineBreak}`);
}
