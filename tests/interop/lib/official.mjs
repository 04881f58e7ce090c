// The official clients as judges of a stream, with no network in between.
import { HttpAgent } from "@ag-ui/client";
import { HttpAgent as OldHttpAgent } from "ag-ui-client-0";

/** Has an unmodified `HttpAgent` read `events`, each a JSON text, as its response. */
async function read(Agent, events, { messages = [], state = {} }) {
  const result = { warnings: [], rejected: undefined, hasTwins: false };
  const saved = [console.warn, console.error, globalThis.fetch];
  console.warn = (warning) => result.warnings.push(String(warning));
  console.error = () => {};
  const frames = events.map((event) => `data: ${event.replaceAll("\n", "\ndata: ")}\n\n`);
  globalThis.fetch = async () => new Response(frames.join(""));
  const start = structuredClone({ initialMessages: messages, initialState: state });
  const agent = new Agent({ url: "http://127.0.0.1/", threadId: "t1", ...start });
  try {
    await agent.runAgent(undefined, {
      // A snapshot that restates an id which is held twice leaves one object in two places.
      onMessagesSnapshotEvent({ event, messages: held }) {
        result.hasTwins ||= event.messages.some(({ id }) => held.filter((one) => one.id === id).length > 1);
      },
    });
  } catch (error) {
    result.rejected = String(error.message);
  } finally {
    [console.warn, console.error, globalThis.fetch] = saved;
  }
  const thread = { messages: agent.messages, state: agent.state, interrupts: agent.pendingInterrupts };
  return { ...result, thread: JSON.parse(JSON.stringify(thread)) };
}

/** What `@ag-ui/client` 1.0.5 makes of `events`, having sent `input`. */
export const readAsCurrent = (events, input = {}) => read(HttpAgent, events, input);

/** What `@ag-ui/client` 0.0.54 makes of `events`, having sent `input`. */
export const readAsOld = (events, input = {}) => read(OldHttpAgent, events, input);
