import { byId } from "./dom.js";

const RETRY_MILLISECONDS = 2000;

const keyHeaders = new Map();

export async function listModels() {
  return (await (await call("v1/models")).json()).data;
}

/** Unlike a request to the API, a health check is neither logged nor counted as a failure. */
export async function waitUntilReady() {
  let response;
  do {
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    response = await fetch("health/ready").catch(() => null);
  } while (!response || response.status >= 500);
}

/** Gives the response's id for the log, and its chunks as they arrive. */
export async function streamChat(request, signal) {
  const response = await call("v1/chat/completions", {
    method: "POST",
    body: JSON.stringify(request),
    signal,
  });
  return { requestId: response.headers.get("x-request-id"), chunks: chunksOf(response) };
}

async function call(path, options = {}) {
  for (;;) {
    const headers = [["content-type", "application/json"], ...keyHeaders];
    const response = await fetch(path, { ...options, headers }).catch((cause) => {
      throw new Error("The server cannot be reached.", { cause });
    });
    if (response.ok) return response;
    // A proxy's own errors are not JSON.
    const { error } = await response.json().catch(() => ({}));
    const message = error?.message ?? `The server answered with status ${response.status}.`;
    if (response.status !== 401 || !(await askForKey(message))) {
      throw Object.assign(new Error(message), { status: response.status });
    }
  }
}

/** With --openai-restricted-api, the refusal names a header of the operator's choice. */
async function askForKey(refusal) {
  const header = refusal.match(/expecting header '(.+?)'/)?.[1] ?? "x-api-key";
  const wanted = header === "x-api-key" ? "its API key" : `a value for the header ${header}`;
  const start = keyHeaders.has(header) ? "That was not accepted. " : "";
  byId("key-question").textContent = `${start}This server needs ${wanted}.`;
  const dialog = byId("key-dialog");
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  // A header holds bytes, and the server reads a key as UTF-8.
  const bytes = new TextEncoder().encode(byId("key").value.trim());
  byId("key").value = "";
  if (dialog.returnValue) keyHeaders.set(header, String.fromCharCode(...bytes));
  return Boolean(dialog.returnValue);
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection closed before the reply had ended.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (!line.startsWith("data: ")) continue;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
