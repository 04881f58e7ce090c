// A user's module that needs none of the optional peers.
import { RunbusAgent } from "@runbus/browser";

/**
 * Sends one message, and returns the thread as a reloaded page gets it.
 * @param {import("@runbus/browser").RunbusAgentConfig} config
 * @param {string} content
 */
export async function chat(config, content) {
  const agent = new RunbusAgent(config);
  agent.addMessage({ id: "question", role: "user", content });
  await agent.runAgent();

  const reloaded = new RunbusAgent({ ...config, threadId: agent.threadId });
  await reloaded.connectAgent();
  return reloaded.messages.map((message) => `${message.role}: ${message.content}`);
}
