import { listModels, streamChat } from "./api.js";
import { byId, element, showText } from "./dom.js";
import { Reply } from "./reply.js";
import { EXAMPLES, applyExample, requestFor, setUpSettings } from "./settings.js";

const RETRY_MILLISECONDS = 2000;
const PLAYS_RECORDINGS =
  "This server plays recordings, and runs no model. It answers only what it has recorded, " +
  "and each question starts anew.";

let models = [];
let history = [];
let running = null; // The AbortController of the reply that is being written.

const chosenModel = () => models.find((model) => model.id === byId("model").value);

async function loadModels() {
  try {
    models = await listModels();
    if (!models.length) throw new Error("This server has no model loaded.");
  } catch (error) {
    const isKeyless = error.status === 401;
    showText(byId("notice"), isKeyless ? "Reload the page to give the key." : error.message);
    if (!isKeyless) setTimeout(loadModels, RETRY_MILLISECONDS);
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
}

function startNewChat() {
  running?.abort();
  history = [];
  byId("turns").replaceChildren();
  showText(byId("problem"), "");
}

/** Resolves to whether the server took the messages. If not, the chat is as it was. */
async function send(messages) {
  if (running || !chosenModel()) return false;
  if (chosenModel().plays_recordings) history = [];
  const chat = history;
  const controller = new AbortController();
  showText(byId("problem"), "");
  showRunning(controller);
  let stream;
  try {
    stream = await streamChat(requestFor(chosenModel().id, [...chat, ...messages]), controller.signal);
  } catch (error) {
    if (!controller.signal.aborted) showText(byId("problem"), error.message);
    showRunning(null);
    return false;
  }
  chat.push(...messages);
  document.querySelectorAll(".results").forEach((form) => form.remove());
  byId("turns").append(...messages.map(({ role, content }) => element("p", `said ${role}`, content)));
  readReply(stream, chat, controller.signal);
  return true;
}

async function readReply({ requestId, chunks }, chat, signal) {
  const reply = new Reply();
  byId("turns").append(reply.view);
  scrollToEnd();
  try {
    for await (const chunk of chunks) keepingTheEndInView(() => reply.take(chunk));
    if (reply.finishReason === "tool_calls" && !chosenModel().plays_recordings) {
      keepingTheEndInView(() => reply.view.append(resultsForm(reply.message.tool_calls)));
    }
    reply.finish(requestId); // Its explanation must not scroll the answer out of sight.
  } catch (error) {
    reply.fail(signal.aborted ? "Stopped." : `${error.message} · ${requestId}`);
  }
  // A call that was cut off cannot be answered, and so stays out of the conversation.
  chat.push(reply.finishReason === "tool_calls" ? reply.message : { ...reply.message, tool_calls: [] });
  showRunning(null);
}

function resultsForm(calls) {
  const inputs = calls.map(() => element("input", "code"));
  const labels = calls.map((call, at) => element("label", "", `Result of ${call.function.name}`, inputs[at]));
  const form = element("form", "results", ...labels, element("button", "", "Send results"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    send(calls.map((call, at) => ({ role: "tool", tool_call_id: call.id, content: inputs[at].value })));
  });
  return form;
}

/** Somebody who has scrolled up to read is left there. */
function keepingTheEndInView(change) {
  const { scrollHeight, scrollTop, clientHeight } = byId("scroller");
  change();
  if (scrollHeight - scrollTop - clientHeight < 40) scrollToEnd();
}

function scrollToEnd() {
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}

function exampleButton(example) {
  const button = element("button", "", element("strong", "", example.title), example.question);
  button.disabled = true;
  button.addEventListener("click", () => {
    applyExample(example);
    send([{ role: "user", content: example.question }]);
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
byId("stop").addEventListener("click", () => running?.abort());
byId("new-chat").addEventListener("click", startNewChat);
byId("model").addEventListener("change", showModel);
byId("examples").append(...EXAMPLES.map(exampleButton));
setUpSettings();
loadModels();
