// A scripted model behind OpenAI's Chat Completions API. Like OpenAI, it tells a stream's tokens only if asked to.
//
// The prompt `TOOL PARAMETER VALUE` calls a tool that is on offer. If a prompt ends in `hang`, its answer stops after
// `HANGING`, and if it ends in `fail`, the request for its answer is refused. `spend N` takes N tokens of input.
import { randomUUID } from "node:crypto";
import { json } from "node:stream/consumers";
import { startServer } from "./servers.mjs";

export const HANGING = "Let me think.";

/** What each whole reply takes, under the ledger's names. */
export const TOKENS = { inputTokens: 100, outputTokens: 20, totalTokens: 120, cachedInputTokens: 40, reasoningTokens: 5 };

const usageOf = (input) => ({
  prompt_tokens: input,
  completion_tokens: TOKENS.outputTokens,
  total_tokens: input + TOKENS.outputTokens,
  prompt_tokens_details: { cached_tokens: TOKENS.cachedInputTokens },
  completion_tokens_details: { reasoning_tokens: TOKENS.reasoningTokens },
});

function reply({ model, messages, tools = [], stream_options }, response) {
  const prompts = messages.filter(({ role }) => role === "user").map(({ content }) => content);
  const words = prompts.at(-1).split(" ");
  const result = messages.at(-1).role === "tool" ? messages.at(-1).content : undefined;
  const isCalling = result === undefined && tools.some((tool) => tool.function.name === words[0]);
  if (!isCalling && words.at(-1) === "fail") {
    return response.writeHead(400).end(JSON.stringify({ error: { message: "the model's own words" } }));
  }

  response.writeHead(200, { "Content-Type": "text/event-stream" });
  const head = { id: randomUUID(), object: "chat.completion.chunk", created: 1, model };
  const send = (chunk) => response.write(`data: ${JSON.stringify({ ...head, ...chunk })}\n\n`);
  const say = (delta, finish_reason = null) => send({ choices: [{ index: 0, delta, finish_reason }] });
  if (isCalling) {
    const [name, parameter, value] = words;
    const call = (fields) => ({ role: "assistant", tool_calls: [{ index: 0, ...fields }] });
    say(call({ id: randomUUID(), type: "function", function: { name, arguments: "" } }));
    say(call({ function: { arguments: JSON.stringify({ [parameter]: value }) } }));
  } else if (words.at(-1) === "hang") {
    return say({ role: "assistant", content: HANGING });
  } else {
    say({ role: "assistant", content: result ? `The tool said: ${result}` : `I have heard: ${prompts.join(", ")}` });
  }
  say({}, isCalling ? "tool_calls" : "stop");
  const input = words[0] === "spend" ? Number(words[1]) : TOKENS.inputTokens;
  if (stream_options?.include_usage) send({ choices: [], usage: usageOf(input) });
  response.end("data: [DONE]\n\n");
}

export async function startOpenAi() {
  const headers = [];
  const server = await startServer(async (request, response) => {
    headers.push(request.headers);
    reply(await json(request), response);
  });
  return {
    ...server,
    /** Those of each request so far. */
    headers,
    /** The variables that make a Python agent call this model, and no hosted service. */
    env: { OPENAI_BASE_URL: server.url, OPENAI_API_KEY: "unused", LANGSMITH_TRACING: "false" },
  };
}
