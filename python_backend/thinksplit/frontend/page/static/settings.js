import { byId } from "./dom.js";

const form = byId("settings-form");
const fields = form.elements;

const WEATHER = {
  name: "get_weather",
  description: "Get the current weather in a city.",
  parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
};
const TOOLS = [{ type: "function", function: WEATHER }];

/** `thinksplit demo` has a recording for each of these. `settings` hold only for that request. */
export const EXAMPLES = [
  {
    title: "Thinking on",
    question: "Which is larger, 9.11 or 9.9?",
    settings: { system: "Think for two sentences at most, then answer in one." },
  },
  {
    title: "Thinking off",
    question: "What is 17 * 23? Answer in one sentence.",
    settings: { enable_thinking: false },
  },
  { title: "Cut short by max tokens", question: "Why is the sky blue?", settings: { max_tokens: 24 } },
  { title: "A tool call", question: "What is the weather in Oslo right now?", settings: { tools: TOOLS } },
];

export function describe(settings) {
  const shown = (name, value) => (name === "tools" ? value.map((tool) => tool.function.name) : value);
  return Object.entries(settings).map(([name, value]) => `${name}: ${shown(name, value)}`).join(", ");
}

export function setUpSettings() {
  fields.tools.value = JSON.stringify(TOOLS, null, 1);
  form.addEventListener("submit", (event) => event.preventDefault());
  fields.offersTools.addEventListener("change", showTools);
  showTools();
  // In a narrow window the settings would push the chat out of sight.
  const narrow = matchMedia("(max-width: 760px)");
  const fold = () => (byId("settings").open = !narrow.matches);
  narrow.addEventListener("change", fold);
  fold();
}

/** It never has `reasoning_format`, so reasoning that the operator hides stays hidden. */
export function requestFor(model, messages, { system = fields.system.value.trim(), ...overrides }) {
  return {
    model,
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    enable_thinking: { on: true, off: false }[fields.thinking.value],
    thinking_token_budget: numberIn(fields.budget, "Thinking budget"),
    max_tokens: numberIn(fields.maxTokens, "Max tokens"),
    tools: fields.offersTools.checked ? parseTools() : undefined,
    ...overrides,
    stream: true,
    stream_options: { include_usage: true },
    return_explanation: true,
  };
}

function numberIn(input, name) {
  if (!input.validity.valid) throw new Error(`${name}: ${input.validationMessage}`);
  return input.value ? input.valueAsNumber : undefined;
}

function parseTools() {
  try {
    return JSON.parse(fields.tools.value);
  } catch (error) {
    throw new Error(`The tools are not JSON: ${error.message}`);
  }
}

function showTools() {
  fields.tools.hidden = !fields.offersTools.checked;
}
