// The least that counts as a user's app: the official client, a list of messages, a tool and an approval.
import { HttpAgent } from "@ag-ui/client";

const [list, field, buttons] = ["ul", "input", "p"].map((tag) => document.querySelector(tag));
const agent = new HttpAgent({ url: "/agent" });

/** What a Markdown renderer leaves of pictures and links. */
const asRendered = (text = "") =>
  text.replace(/^(!\[|\[\d+\]:).*/gm, "").replace(/\[([^\]]*)\](\(.*"\)|\[\d+\])/g, "$1");

agent.subscribe({
  onMessagesChanged({ messages }) {
    const shown = messages.filter(
      ({ role }) => role === "user" || (role === "assistant" && location.search !== "?broken"),
    );
    list.replaceChildren(
      ...shown.map(({ content }) => Object.assign(document.createElement("li"), { textContent: asRendered(content) })),
    );
  },
});

async function run(parameters) {
  buttons.hidden = true;
  await agent.runAgent(parameters);
  buttons.hidden = !agent.pendingInterrupts.length;
  const call = agent.messages.at(-1).toolCalls?.find((call) => call.function.name === "paint");
  if (!call) return;
  agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId: call.id, content: "Painted" });
  await run();
}

field.addEventListener("keydown", ({ key }) => {
  if (key !== "Enter" || agent.isRunning) return;
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content: field.value });
  field.value = "";
  run();
});
buttons.addEventListener("click", () => {
  run({ resume: agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved" })) });
});
