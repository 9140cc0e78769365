import { listModels, streamChat, waitUntilReady } from "./api.js";
import { byId, element, showText } from "./dom.js";
import { Reply } from "./reply.js";
import { EXAMPLES, describe, requestFor, setUpSettings } from "./settings.js";

const PLAYS_RECORDINGS =
  "This server plays recordings, and runs no model. It answers only what it has recorded, " +
  "and each question starts anew.";
const NO_RECORDING = "This server has no recording for that message. Try one of the examples.";

let models = [];
let history = [];
let running = null; // The AbortController of the reply that is being written.
let isMeasured = false;
let isScrollDue = false;

const chosenModel = () => models.find((model) => model.id === byId("model").value);

async function loadModels() {
  try {
    models = await listModels();
    if (!models.length) throw new Error("This server has no model loaded.");
  } catch (error) {
    const isKeyless = error.status === 401;
    showText(byId("notice"), isKeyless ? "Reload the page to give the key." : error.message);
    if (!isKeyless) waitUntilReady().then(loadModels);
    return;
  }
  byId("model").replaceChildren(...models.map((model) => new Option(model.id, model.id)));
  showModel();
  showRunning(null);
}

function showModel() {
  const model = chosenModel();
  byId("family").textContent = `family ${model.family}`;
  showText(byId("notice"), model.plays_recordings ? PLAYS_RECORDINGS : "");
  byId("examples").classList.toggle("stays", Boolean(model.plays_recordings));
}

function showRunning(controller) {
  running = controller;
  byId("stop").hidden = !running;
  byId("send").hidden = Boolean(running);
  for (const button of document.querySelectorAll("#send, #examples button, .results button")) {
    button.disabled = Boolean(running);
  }
  // A button that is hidden or disabled would take the keyboard's focus with it.
  const focused = document.activeElement;
  if (focused === document.body || focused.hidden || focused.disabled) byId("message").focus();
}

function startNewChat() {
  running?.abort();
  history = [];
  byId("turns").replaceChildren();
  showText(byId("problem"), "");
}

/** Resolves to whether the server took the messages. If not, the chat is as it was. */
async function send(messages, overrides = {}) {
  if (running || !chosenModel()) return false;
  if (chosenModel().plays_recordings) history = [];
  const chat = history;
  const controller = new AbortController();
  showText(byId("problem"), "");
  showRunning(controller);
  let stream;
  try {
    const request = requestFor(chosenModel().id, [...chat, ...messages], overrides);
    stream = await streamChat(request, controller.signal);
  } catch (error) {
    const problem = error.message.startsWith("no line of the replay file") ? NO_RECORDING : error.message;
    if (!controller.signal.aborted) showText(byId("problem"), problem);
    showRunning(null);
    return false;
  }
  chat.push(...messages);
  document.querySelectorAll(".results").forEach((form) => form.remove());
  byId("turns").append(...messages.map(({ role, content }) => element("p", `said ${role}`, content)));
  if (describe(overrides)) byId("turns").append(element("p", "faint sent-with", describe(overrides)));
  readReply(stream, chat, overrides, controller.signal);
  return true;
}

async function readReply({ requestId, chunks }, chat, overrides, signal) {
  const reply = new Reply();
  byId("turns").append(reply.view);
  scrollToEnd();
  try {
    for await (const chunk of chunks) keepingTheEndInView(() => reply.take(chunk));
    if (reply.finishReason === "tool_calls" && !chosenModel().plays_recordings) {
      keepingTheEndInView(() => reply.view.append(resultsForm(reply.message.tool_calls, overrides)));
    }
    // The explanation comes after the last scroll, which would push the answer out of sight.
    if (isScrollDue) scrollToEnd();
    reply.finish(requestId);
  } catch (error) {
    reply.fail(signal.aborted ? "Stopped." : `${error.message} · ${requestId}`);
  }
  // A call that was cut off cannot be answered, and so stays out of the conversation.
  chat.push(reply.finishReason === "tool_calls" ? reply.message : { ...reply.message, tool_calls: [] });
  showRunning(null);
}

function resultsForm(calls, overrides) {
  const inputs = calls.map(() => element("input", "code"));
  const labels = calls.map((call, at) => element("label", "", `Result of ${call.function.name}`, inputs[at]));
  const form = element("form", "results", ...labels, element("button", "", "Send results"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const results = calls.map(({ id }, at) => ({ role: "tool", tool_call_id: id, content: inputs[at].value }));
    send(results, overrides);
  });
  return form;
}

/**
 * Somebody who has scrolled up to read is left there. Asking for a height lays the page out,
 * which is too slow for each chunk of a long reply, so it is done once for each frame.
 */
function keepingTheEndInView(change) {
  if (!isMeasured) {
    const { scrollHeight, scrollTop, clientHeight } = byId("scroller");
    isMeasured = true;
    isScrollDue = scrollHeight - scrollTop - clientHeight < 40;
    requestAnimationFrame(() => {
      isMeasured = false;
      if (isScrollDue) scrollToEnd();
    });
  }
  change();
}

function scrollToEnd() {
  isScrollDue = false;
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}

function exampleButton(example) {
  const button = element("button", "", element("strong", "", example.title), example.question);
  button.disabled = true;
  button.addEventListener("click", () => {
    send([{ role: "user", content: example.question }], example.settings);
  });
  return button;
}

byId("composer").addEventListener("submit", async (event) => {
  event.preventDefault();
  const content = byId("message").value;
  const wasTaken = await send([{ role: "user", content }]);
  if (wasTaken && byId("message").value === content) byId("message").value = "";
});
byId("message").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    byId("composer").requestSubmit();
  }
});
// Stop takes the place of Send, and so gets the second half of a double click on that.
byId("stop").addEventListener("click", (event) => event.detail < 2 && running?.abort());
byId("new-chat").addEventListener("click", startNewChat);
byId("model").addEventListener("change", showModel);
byId("examples").append(...EXAMPLES.map(exampleButton));
setUpSettings();
loadModels();
