// What a tenant's admin can do to a user.
/** @import { Identity, User } from "../app/types.js" */
/** @import { IconName } from "./icons.js" */
import { mayAdminister } from "../app/permissions.js";
import { changeUser, eraseUser } from "../app/tenants.js";
import { showDialog, showErasure } from "./dialog.js";
import { download, h } from "./dom.js";
import { clip, plural } from "./format.js";
import { USER_LIMITS, limitFields } from "./limits.js";
import { button } from "./parts.js";
import { guarded } from "./pointer.js";

/** @param {Awaited<ReturnType<typeof eraseUser>>} erased */
function showErased({ threads, agentThreads }) {
  const save = () =>
    download("agent-threads.json", new Blob([JSON.stringify(agentThreads, null, 2)], { type: "application/json" }));
  showDialog("The user is erased", [
    h("p", "muted", `The hub has deleted ${plural(threads, "thread")}.`),
    agentThreads.length > 0 && [
      h(
        "p",
        "muted",
        `Agents with a memory of their own may still hold ${plural(agentThreads.length, "thread")}. Save the ids now to erase those too, since the hub has forgotten them.`,
      ),
      h("div", "", button("download", "Save the ids", save)),
    ],
  ]);
}

/**
 * @param {Identity} identity @param {User} user
 * @param {(picture: IconName, label: string, act: () => unknown) => HTMLElement} makeButton
 * @param {{changed: () => void, erased: () => void}} callbacks
 */
export function userActions(identity, { user, blocked, limits }, makeButton, { changed, erased }) {
  if (!mayAdminister(identity)) return [];
  const change = (/** @type {object} */ json) => changeUser(user, json).then(changed);
  const name = () => h("strong", "", h("bdi", "", clip(user, 300)));
  function editLimits() {
    const { fields, changes } = limitFields(USER_LIMITS, limits, "As for each user");
    const about = h("p", "muted", "These replace the tenant's limits for each user, for ", name(), " alone.");
    showDialog("Limits of the user", [about, h("div", "pairs", fields)], {
      label: "Save",
      run: async () => change({ limits: changes() }),
    });
  }
  function block() {
    const warning = h(
      "p",
      "muted",
      "The runs of ",
      name(),
      " are cancelled, and their requests refused. Their threads stay.",
    );
    showDialog("Block the user?", warning, {
      label: "Block",
      isDangerous: true,
      run: async () => change({ blocked: true }),
    });
  }
  function erase() {
    const warning = ["All threads of ", name(), " go for good. Their usage stays, without their name."];
    showErasure("Erase the user?", warning, user, async () => {
      showErased(await eraseUser(user));
      erased();
    });
  }
  /** @type {[IconName, string, () => unknown][]} */
  const actions = [
    ["sliders", "Edit limits", editLimits],
    blocked ? ["check", "Unblock", () => change({ blocked: false })] : ["ban", "Block", block],
    ["trash", "Erase", erase],
  ];
  return actions.map(([picture, label, act]) => guarded(`${label} ${user}`, makeButton(picture, label, act)));
}
