import { element } from "./dom.js";
import { explanationView } from "./explanation.js";

const TITLES = { reasoning: "Thinking", content: "Answer", call: "Call" };

/** One reply on the page, and the message that it adds up to. */
export class Reply {
  view = element("article", "reply");
  message = { role: "assistant", content: "", reasoning_content: "", tool_calls: [] };
  finishReason = null;
  #status = element("p", "faint status", "Waiting for the first token…");
  #texts = new Map();
  #explanation = null;
  #usage = null;

  constructor() {
    this.view.append(this.#status);
  }

  take(chunk) {
    this.#usage = chunk.usage ?? this.#usage;
    for (const { delta, finish_reason, explanation } of chunk.choices) {
      const reasoning = delta.reasoning_content ?? delta.reasoning ?? "";
      this.message.reasoning_content += reasoning;
      this.message.content += delta.content ?? "";
      this.#write("reasoning", "reasoning", reasoning);
      this.#write("content", "content", delta.content);
      delta.tool_calls?.forEach((call) => this.#takeCall(call));
      this.finishReason = finish_reason ?? this.finishReason;
      this.#explanation = explanation ?? this.#explanation;
    }
  }

  finish(requestId) {
    const { completion_tokens: tokens, completion_tokens_details: details } = this.#usage;
    const ending = this.finishReason === "length" ? "length (cut short)" : this.finishReason;
    const counts = `${tokens} tokens, ${details.reasoning_tokens} of them thinking`;
    this.#status.textContent = `Finish: ${ending} · ${counts} · ${requestId}`;
    this.view.append(explanationView(this.#explanation));
  }

  fail(text) {
    this.#status.className = "error status";
    this.#status.textContent = text;
  }

  #takeCall({ index, id, function: part }) {
    const calls = this.message.tool_calls;
    calls[index] ??= { id, type: "function", function: { name: part.name, arguments: "" } };
    calls[index].function.arguments += part.arguments ?? "";
    this.#write("call", index, (id ? `${part.name} ` : "") + (part.arguments ?? ""));
  }

  #write(place, key, text) {
    if (!text) return;
    if (!this.#texts.has(key)) {
      this.#texts.set(key, document.createTextNode(""));
      const body = element("div", "text", this.#texts.get(key));
      this.#status.before(element("section", `part ${place}`, element("h2", "", TITLES[place]), body));
      this.#status.textContent = "Writing…";
    }
    this.#texts.get(key).appendData(text);
  }
}
