// What the operator can do to a tenant.
/** @import { Tenant } from "../app/types.js" */
import { OPERATORS_TENANT, linkInto, tenantLink } from "../app/routes.js";
import { changeTenant, readTenants } from "../app/tenants.js";
import { showDialog, showErasure } from "./dialog.js";
import { h } from "./dom.js";
import { TENANT_LIMITS, USER_LIMITS, limitFields } from "./limits.js";
import { button, field, fieldGroup } from "./parts.js";
import { guarded } from "./pointer.js";

const SECRET_BYTES = 32;

export function addTenant() {
  const input = h("input", { required: true, maxlength: 64, autocomplete: "off", spellcheck: "false" });
  async function run() {
    const name = input.value.trim();
    if (!name) throw new Error("a tenant needs a name");
    // The same request would replace the settings of a tenant that exists.
    if ((await readTenants()).some((tenant) => tenant.name === name)) throw new Error("a tenant has this name already");
    await changeTenant("PUT", name, {});
    location.hash = tenantLink(name);
  }
  const rule = h("p", "faint", "A name has letters, digits, dots, hyphens and underscores, and cannot be changed.");
  showDialog("Add a tenant", [field("Name", input), rule], { label: "Add", run });
}

/** @param {Tenant} tenant @param {() => void} changed */
function editLimits(tenant, changed) {
  const whole = limitFields(TENANT_LIMITS, tenant, "Not set");
  const each = limitFields(USER_LIMITS, tenant.eachUser, "Not set");
  const run = async () =>
    changeTenant("PATCH", tenant.name, { ...whole.changes(), eachUser: each.changes() }).then(changed);
  const body = [fieldGroup("The whole tenant", "pairs", whole.fields), fieldGroup("Each user", "pairs", each.fields)];
  showDialog(`Limits of ${tenant.name}`, body, { label: "Save", run });
}

/** A webhook's secret has the form that Standard Webhooks gives it. @param {"jwt" | "webhook"} setting */
function newSecret(setting) {
  const random = [...crypto.getRandomValues(new Uint8Array(SECRET_BYTES))];
  if (setting === "webhook") return `whsec_${btoa(String.fromCharCode(...random))}`;
  return random.map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {Tenant} tenant @param {"jwt" | "webhook"} setting @param {() => void} changed */
export function editSecrets(tenant, setting, changed) {
  const lines = h("textarea", { class: "mono", rows: 4, required: true, autocomplete: "off", spellcheck: "false" });
  const secrets = () =>
    lines.value
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
  const generate = () => (lines.value = [...secrets(), newSecret(setting)].join("\n"));
  const advice =
    "These replace all of the present secrets, and are not shown again. " +
    "To rotate without a gap, enter the old one and a new one. " +
    (setting === "jwt"
      ? "Users whose JWTs have a secret that you leave out are signed out, so keep the old one until those have expired."
      : "Once the receiver knows the new one, enter that alone.");
  const body = [
    h("p", "muted", advice),
    field("Secrets, one a line", lines),
    h("div", "", button("spark", "Generate one", generate)),
  ];
  showDialog(`${setting === "jwt" ? "JWT" : "Webhook"} secrets of ${tenant.name}`, body, {
    label: "Save",
    run: () => changeTenant("PATCH", tenant.name, { [setting]: { secret: secrets() } }).then(changed),
  });
}

/** @param {Tenant} tenant @param {() => void} changed */
export function tenantActions(tenant, changed) {
  const { name, configured, suspended } = tenant;
  if (configured) return [];
  const setSuspended = (/** @type {boolean} */ to) => changeTenant("PATCH", name, { suspended: to }).then(changed);
  function suspend() {
    const warning = h(
      "p",
      "muted",
      "The runs of ",
      h("strong", "", name),
      " are cancelled, and its requests refused. Its data stays.",
    );
    showDialog("Suspend the tenant?", warning, { label: "Suspend", isDangerous: true, run: () => setSuspended(true) });
  }
  function erase() {
    const warning = [
      h("strong", "", name),
      " goes for good, with all its threads, users and tokens. Its usage stays, without the users' names.",
    ];
    showErasure("Erase the tenant?", warning, name, async () => {
      await changeTenant("DELETE", name);
      location.href = linkInto(undefined, "#/tenants");
    });
  }
  const limits = button("sliders", "Edit limits", () => editLimits(tenant, changed));
  if (name === OPERATORS_TENANT) return [limits];
  return [
    limits,
    suspended
      ? guarded(
          `resume ${name}`,
          button("play", "Resume", () => setSuspended(false)),
        )
      : button("pause", "Suspend", suspend),
    button("trash", "Erase", erase),
  ];
}
