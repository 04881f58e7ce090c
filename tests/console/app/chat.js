// The least that counts as a user's app: the official client, a list of messages, and an approval.
import { HttpAgent } from "@ag-ui/client";

const [list, field, buttons] = ["ul", "input", "p"].map((tag) => document.querySelector(tag));
const agent = new HttpAgent({ url: "/agent" });

agent.subscribe({
  onMessagesChanged({ messages }) {
    const shown = messages.filter(
      ({ role }) => role === "user" || (role === "assistant" && location.search !== "?broken"),
    );
    list.replaceChildren(
      ...shown.map(({ content }) => Object.assign(document.createElement("li"), { textContent: content })),
    );
  },
});

async function run(parameters) {
  buttons.hidden = true;
  await agent.runAgent(parameters);
  buttons.hidden = !agent.pendingInterrupts.length;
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
