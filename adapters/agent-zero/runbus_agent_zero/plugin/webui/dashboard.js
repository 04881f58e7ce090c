import { toastFrontendError, toastFrontendSuccess } from "/components/notifications/notification-store.js";
import { createStore } from "/js/AlpineStore.js";
import { callJsonApi } from "/js/api.js";

const REFRESH_MS = 2000;

export const store = createStore("runbusDashboard", {
  status: null,
  failure: "",
  busy: false,
  tokenShown: false,
  timer: null,

  open() {
    this.close();
    this.send("status");
    this.timer = setInterval(() => this.busy || this.send("status"), REFRESH_MS);
  },

  close() {
    clearInterval(this.timer);
    Object.assign(this, { status: null, failure: "", tokenShown: false });
  },

  async send(action) {
    try {
      this.status = await callJsonApi("/plugins/runbus/status", { action });
      this.failure = "";
    } catch {
      this.failure = "The plugin does not answer. Agent Zero's log has the cause.";
    }
  },

  async press(action) {
    this.busy = true;
    await this.send(action);
    this.busy = false;
  },

  /** A hub that listens on every address is reached by the name that this page was. */
  get url() {
    if (!this.status?.url) return "";
    const url = new URL(this.status.url);
    if (["0.0.0.0", "::"].includes(this.status.host)) url.hostname = location.hostname;
    return url.href;
  },

  get example() {
    const body = '{"messages":[{"role":"user","content":"Hello"}]}';
    return `curl -N '${this.url}' -H "Authorization: Bearer $TOKEN" \\\n  -d '${body}'`;
  },

  async copyToken() {
    try {
      await navigator.clipboard.writeText(this.status.token);
      toastFrontendSuccess("The token is copied.", "runbus");
    } catch {
      this.tokenShown = true;
      toastFrontendError("This page may not use the clipboard. Select the token and copy it.", "runbus");
    }
  },
});
