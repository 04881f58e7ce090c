// Which agent to run: a configured one, or for the operator any AG-UI endpoint.
/** @import { Agent, Identity } from "../app/types.js" */
import { URL_AGENT, session } from "../app/api.js";
import { saveInUrl } from "../app/routes.js";
import { fill, h } from "./dom.js";
import { field } from "./parts.js";

const LAST_URL = "runbus.url";
/** @type {Agent} */
const ANY_URL = {
  name: "any AG-UI endpoint",
  description: "Give its URL above. The hub calls it, and records the run.",
  steerable: false,
};

/** Kept while the tab and its session live, and never stored. */
let lastKey = "";
session.addEventListener("ended", () => (lastKey = ""));

/** @param {Identity} identity @param {() => void} changed */
export function agentPicker(identity, changed) {
  /** @type {Map<string, Agent>} */
  let agents = new Map();
  const url = h("input", {
    type: "url",
    placeholder: "http://127.0.0.1:8000/",
    value: sessionStorage.getItem(LAST_URL) ?? "",
  });
  const key = h("input", { type: "password", placeholder: "Sent as a bearer token", autocomplete: "off" });
  const endpoint = h(
    "div",
    { class: "toolbar endpoint", hidden: true },
    field("URL", url),
    field("Key (optional)", key),
  );
  const element = h("select", { "aria-label": "Agent" });
  key.value = lastKey;

  /** @param {string | null} name */
  function choose(name) {
    if (name && agents.has(name)) element.value = name;
    endpoint.hidden = element.value !== URL_AGENT;
  }
  element.addEventListener("change", () => {
    choose(element.value);
    saveInUrl({ agent: element.value });
    changed();
  });

  return {
    element,
    endpoint,
    choose,
    value: () => element.value,
    agent: () => agents.get(element.value),
    /** @param {Agent[]} configured @param {string | null} wanted */
    offer(configured, wanted) {
      agents = new Map(configured.map((agent) => [agent.name, agent]));
      if (identity.operator) agents.set(URL_AGENT, ANY_URL);
      fill(
        element,
        [...agents.keys()].map((name) => h("option", { value: name }, name === URL_AGENT ? "Any AG-UI URL…" : name)),
      );
      choose("default");
      choose(wanted);
    },
    target() {
      if (element.value !== URL_AGENT) return { agent: element.value };
      if (!/^https?:\/\//i.test(url.value) || !URL.canParse(url.value))
        throw new Error("give the agent's URL, beginning with http:// or https://");
      sessionStorage.setItem(LAST_URL, url.value);
      lastKey = key.value.trim();
      return { url: new URL(url.value).href, key: lastKey };
    },
  };
}
