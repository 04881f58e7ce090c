import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { addressOf, threadInAddress } from "./address";
import { App } from "./App";
import "./style.css";

const root = createRoot(document.getElementById("root") as HTMLElement);

function openThreadInUrl(): void {
  const threadId = threadInAddress();
  root.render(
    <StrictMode>
      <App key={threadId} threadId={threadId} onNewThread={openNewThread} />
    </StrictMode>,
  );
}

function openNewThread(): void {
  history.pushState(null, "", addressOf(crypto.randomUUID()));
  openThreadInUrl();
}

addEventListener("popstate", openThreadInUrl);
openThreadInUrl();
