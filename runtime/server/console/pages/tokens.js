// A tenant's tokens, or for the operator everyone's.
/** @import { Context } from "../app/main.js" */
/** @import { Token } from "../app/types.js" */
import { read } from "../app/api.js";
import { maySeeAllTenants } from "../app/permissions.js";
import { saveInUrl } from "../app/routes.js";
import { h } from "../ui/dom.js";
import { clip, dateAndTime } from "../ui/format.js";
import { pagedTable } from "../ui/paged-table.js";
import { button, empty, iconButton, pageHeader, searchField, when } from "../ui/parts.js";
import { guarded, released } from "../ui/pointer.js";
import { createToken, revokeToken } from "../ui/token-actions.js";

/** @typedef {Token & {hasExpired: boolean}} Listed */

/** @param {Listed} token @param {boolean} showsTenant @param {() => void} changed */
function row(token, showsTenant, changed) {
  const { id, name, tenant, scopes, agents, serves, createdAt, expiresAt, hasExpired } = token;
  const revoker = iconButton("trash", "Revoke", () => revokeToken(token, changed));
  revoker.dataset.row = "";
  const about = [
    showsTenant && tenant,
    id,
    agents && `only ${agents.join(", ")}`,
    serves && `serves ${serves.join(", ")}`,
  ]
    .filter(Boolean)
    .join(" · ");
  return h(
    "tr",
    "",
    h(
      "td",
      "main",
      name ? h("strong", "", clip(name, 80)) : h("em", "faint", "no name"),
      hasExpired && h("span", "tag warn", "expired"),
      h("div", { class: "faint", title: about }, about),
    ),
    h("td", "scopes", scopes.join(", ")),
    h("td", "number muted", when(createdAt)),
    h("td", "number muted", expiresAt ? dateAndTime(expiresAt) : "never"),
    h("td", "actions", guarded(`revoke ${id}`, revoker)),
  );
}

/** @param {Context} context */
export function tokensPage({ identity, feed, query, signal, polled, setTitle }) {
  setTitle("Tokens");
  const isOfAll = maySeeAllTenants(identity);
  let words = query.get("search") ?? "";
  /** @type {Listed[] | undefined} */
  let tokens;
  const nothingYet = empty(
    "key",
    "No tokens yet",
    "A token lets a backend or a script use the hub. Those of the config file and the environment are not listed.",
  );
  const noMatch = empty("search", "No tokens match", "Try other words.");
  const list = pagedTable({
    columns: ["Token", "Scopes", "#Created", "#Expires", "#Actions"],
    kind: "tokens",
    row: (/** @type {Listed} */ token) => row(token, isOfAll, () => refresh()),
    refresh: draw,
  });
  function draw() {
    const matches = (/** @type {Token} */ { name, id, tenant, scopes }) =>
      [name, id, tenant, ...scopes].some((text) => text?.toLowerCase().includes(words.trim().toLowerCase()));
    if (tokens) list.show(tokens.filter(matches), tokens.length ? noMatch : nothingYet);
  }
  /** @type {() => void} */
  const refresh = polled(async () => {
    /** @type {{tokens: Token[]}} */
    const all = await read("v1/tokens", { signal });
    await released();
    tokens = all.tokens
      .map((token) => ({ ...token, hasExpired: token.expiresAt !== null && Date.parse(token.expiresAt) <= feed.now() }))
      .sort((one, other) => Date.parse(other.createdAt) - Date.parse(one.createdAt));
    draw();
  });
  const search = searchField("Search tokens", words, (typed) => {
    saveInUrl({ search: (words = typed) });
    list.rewind();
    draw();
  });
  return h(
    "div",
    "page",
    pageHeader(
      "Tokens",
      button("plus", "Create a token", () => createToken(identity, refresh), "primary"),
    ),
    h("div", "toolbar", search, isOfAll && h("span", "faint", "These are the tokens of all tenants.")),
    h("div", "page-body", list.element),
  );
}
