// Making and revoking a token.
/** @import { Identity, Token } from "../app/types.js" */
import { bareToken, read, request } from "../app/api.js";
import { maySeeAllTenants } from "../app/permissions.js";
import { OPERATORS_TENANT } from "../app/routes.js";
import { readTenants } from "../app/tenants.js";
import { showDialog } from "./dialog.js";
import { h } from "./dom.js";
import { clip, dateAndTime } from "./format.js";
import { checkField, field, fieldGroup, select, snippet } from "./parts.js";

const DAY_MS = 86_400_000;

const SCOPES = new Map([
  ["run", "Start, stop and steer runs"],
  ["read", "Watch, list and export"],
  ["publish", "Publish and import"],
  ["worker", "Serve an agent's runs"],
  ["admin", "Manage users, tokens and projects"],
]);
const USUAL_SCOPES = ["run", "read", "publish"];

/** @type {[string, string][]} */
const LIFETIMES = [
  ["", "Never"],
  ["1", "In a day"],
  ["30", "In 30 days"],
  ["90", "In 90 days"],
  ["365", "In a year"],
];

/** @param {HTMLInputElement[]} boxes */
const ticked = (boxes) => boxes.filter(({ checked }) => checked).map(({ value }) => value);

/** @param {Token & {token: string}} made */
function showOnce({ token, tenant, expiresAt }) {
  const end = expiresAt ? `expires on ${dateAndTime(expiresAt)}` : "does not expire";
  showDialog("Copy the new token", [
    h("p", "muted", "The hub keeps only its digest, so it is not shown again."),
    snippet(token),
    h("p", "muted", "It belongs to ", h("strong", "", tenant), `, and ${end}.`),
  ]);
}

/** @param {Identity} identity @param {() => void} changed */
export async function createToken(identity, changed) {
  const tenants = maySeeAllTenants(identity) ? await readTenants() : [];
  const tenant = select(
    "Tenant",
    tenants.map(({ name }) => [name, name]),
    identity.tenant,
    warn,
  );
  const name = h("input", { dir: "auto", autocomplete: "off", placeholder: "What it is for", autofocus: true });
  const scopes = [...SCOPES.keys()].map((value) =>
    h("input", { type: "checkbox", value, checked: USUAL_SCOPES.includes(value), onchange: warn }),
  );
  const agents = identity.agents.map(({ name }) => h("input", { type: "checkbox", value: name }));
  const ownToken = h("input", { type: "password", autocomplete: "off", placeholder: "rb_…" });
  // A token cannot outlast the credential that makes it, and a session is short.
  const { expiresAt: sessionEnd } = identity;
  const lifetime = select(
    "Expires",
    sessionEnd ? [...LIFETIMES, ["session", "With this session"]] : LIFETIMES,
    "",
    askForProof,
  );
  const proof = h(
    "div",
    "stack",
    field("Your own token", ownToken),
    h("p", "faint", "Your session cannot make a token that outlasts it, so this needs your own token. It is not kept."),
  );
  const power = h(
    "p",
    { class: "warn", hidden: true },
    "With the scope admin in this tenant, its holder is an operator of the whole hub.",
  );

  function warn() {
    power.hidden = !(tenant.value === OPERATORS_TENANT && ticked(scopes).includes("admin"));
  }
  function askForProof() {
    ownToken.required = sessionEnd !== null && lifetime.value !== "session";
    proof.hidden = !ownToken.required;
  }
  async function run() {
    if (!ticked(scopes).length) throw new Error("a token needs at least one scope");
    const days = Number(lifetime.value);
    const json = {
      tenant: tenant.value,
      name: name.value.trim() || undefined,
      scopes: ticked(scopes),
      agents: ticked(agents).length ? ticked(agents) : undefined,
      expiresAt: days ? new Date(Date.now() + days * DAY_MS).toISOString() : undefined,
    };
    const headers = ownToken.required ? { Authorization: `Bearer ${bareToken(ownToken.value)}` } : undefined;
    showOnce(await read("v1/tokens", { method: "POST", json, headers, atHome: true }));
    changed();
  }

  askForProof();
  const body = [
    field("Name", name),
    h("div", "pairs", tenants.length > 0 && field("Tenant", tenant), field("Expires", lifetime)),
    fieldGroup(
      "Scopes",
      "checks",
      scopes.map((box) => checkField([h("code", "", box.value), " ", h("span", "faint", SCOPES.get(box.value))], box)),
    ),
    power,
    agents.length > 0 &&
      h(
        "details",
        "",
        h("summary", "muted", "Allow only some agents"),
        h(
          "div",
          "checks",
          agents.map((box) => checkField(box.value, box)),
        ),
      ),
    proof,
  ];
  showDialog("Create a token", body, { label: "Create", run });
}

/** @param {Token} token @param {() => void} changed */
export function revokeToken({ id, name }, changed) {
  const warning = h(
    "p",
    "muted",
    h("strong", "", clip(name ?? id, 80)),
    " stops working at once, and its streams and sessions end.",
  );
  showDialog("Revoke the token?", warning, {
    label: "Revoke",
    isDangerous: true,
    run: () => request(`v1/tokens/${id}`, { method: "DELETE" }).then(changed),
  });
}
