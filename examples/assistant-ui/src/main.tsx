import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { App } from "./App";
import "./style.css";

const root = createRoot(document.getElementById("root") as HTMLElement);

/** The address names the thread, so that a reload or a second tab opens the same one. */
function openThreadInUrl(): void {
  const threadId = new URLSearchParams(location.search).get("thread") ?? crypto.randomUUID();
  history.replaceState(null, "", `?thread=${encodeURIComponent(threadId)}`);
  root.render(
    <StrictMode>
      <App key={threadId} threadId={threadId} onNewThread={openNewThread} />
    </StrictMode>,
  );
}

function openNewThread(): void {
  history.pushState(null, "", "?");
  openThreadInUrl();
}

addEventListener("popstate", openThreadInUrl);
openThreadInUrl();
