// An app as a user would write it, built from the packed package. Tests drive it through `window.app`.
import { HttpAgent, type Message } from "@ag-ui/client";
import { Recorder, type RecorderOptions, RunbusAgent } from "@runbus/browser";
import { RecorderProvider, useRecorder } from "@runbus/browser/react";
import { StrictMode, useEffect, useState } from "react";
import { createRoot } from "react-dom/client";

const config: { options: RecorderOptions; agentUrl: string; threadId: string } = JSON.parse(
  new URLSearchParams(location.search).get("config") ?? "",
);

const errors: string[] = [];
const recorder = new Recorder({ ...config.options, onError: ({ code }) => errors.push(code) });
const agent = new HttpAgent({ url: config.agentUrl, threadId: config.threadId });

function Status() {
  const { status } = useRecorder(agent);
  return <output>{`${status.events} recorded, ${status.unsent} unsent`}</output>;
}

function Chat() {
  useRecorder(agent);
  const [messages, setMessages] = useState<readonly Message[]>([]);
  useEffect(() => agent.subscribe({ onMessagesChanged: ({ messages }) => setMessages([...messages]) }).unsubscribe, []);
  return messages.map(({ id, content }) => <li key={id}>{String(content).slice(0, 200)}</li>);
}

createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <RecorderProvider recorder={recorder}>
      <Status />
      <Chat />
    </RecorderProvider>
  </StrictMode>,
);

Object.assign(window, { app: { recorder, agent, errors, config, Recorder, RunbusAgent, HttpAgent } });
