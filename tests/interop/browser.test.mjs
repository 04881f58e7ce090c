// The examples in headless Chromium. The suites share one process, since the agents are slow to start.
import "./browser/copilotkit.mjs";
import "./browser/copilotkit-llm.mjs";
import "./browser/assistant-ui.mjs";
import "./browser/history.mjs";
import "./browser/shared-browser.mjs";
