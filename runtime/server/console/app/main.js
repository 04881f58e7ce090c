// The console: signs in, then shows the page that the URL names.
//
// | Folder | Holds |
// | --- | --- |
// | `app` | The API, what makes pages live, URLs, keys, and the frame around every page |
// | `model` | What is worked out from a run, with no DOM |
// | `ui` | Parts that several views use |
// | `pages`, `tabs` | A file for each page, and for each view of a run |
//
// Text becomes DOM only through `h`, as text nodes. The page's policy forbids every other way.
/** @import { Sources } from "./sources.js" */
/** @import { Identity } from "./types.js" */
import { approvalsPage } from "../pages/approvals.js";
import { overviewPage } from "../pages/overview.js";
import { playgroundPage } from "../pages/playground.js";
import { runPage } from "../pages/run.js";
import { runsPage } from "../pages/runs.js";
import { signInPage } from "../pages/sign-in.js";
import { tenantPage } from "../pages/tenant.js";
import { tenantsPage } from "../pages/tenants.js";
import { threadPage } from "../pages/thread.js";
import { threadsPage } from "../pages/threads.js";
import { tokensPage } from "../pages/tokens.js";
import { usagePage } from "../pages/usage.js";
import { userPage } from "../pages/user.js";
import { usersPage } from "../pages/users.js";
import { h } from "../ui/dom.js";
import { messageOf } from "../ui/notices.js";
import { empty } from "../ui/parts.js";
import { watchPointer } from "../ui/pointer.js";
import { staleNotice } from "../ui/stale-notice.js";
import { visitNotice } from "../ui/tenant-picker.js";
import { ApiError, RETRY_MS, hasSession, session, signIn, visitedTenant } from "./api.js";
import { Feed } from "./feed.js";
import { OutOfReach, readIdentity } from "./identity.js";
import { bindKeys } from "./keys.js";
import { mayOpen } from "./navigation.js";
import { currentRoute, linkInto } from "./routes.js";
import { applyTheme, shell } from "./shell.js";
import { sources } from "./sources.js";

/**
 * What a page is given. Its `signal` is aborted when it is left.
 * @typedef {Sources & Surroundings} Context
 * @typedef {object} Surroundings
 * @property {Identity} identity
 * @property {Feed} feed
 * @property {string[]} segments
 * @property {URLSearchParams} query
 * @property {(title: string) => void} setTitle
 * @property {(signal: AbortSignal) => Sources} sourcesUntil Gives sources for a part that is left sooner.
 */

/** @param {string[]} segments @returns {((context: Context) => HTMLElement) | undefined} */
function pageFor([first = "", id, , runId]) {
  if (first === "threads" && id) return runId ? runPage : threadPage;
  if (first === "tenants" && id) return tenantPage;
  if (first === "users" && id) return userPage;
  const pages = {
    "": overviewPage,
    threads: threadsPage,
    runs: runsPage,
    approvals: approvalsPage,
    playground: playgroundPage,
    usage: usagePage,
    users: usersPage,
    tokens: tokensPage,
    tenants: tenantsPage,
  };
  return new Map(Object.entries(pages)).get(first);
}

/** @param {string} title */
const setTitle = (title) => void (document.title = [title, visitedTenant(), "runbus"].filter(Boolean).join(" · "));

/** @param {string} title @param {string} text */
function notFound(title, text) {
  setTitle("Not found");
  return empty("search", title, text, h("a", { class: "button primary", href: "#/threads" }, "Show all threads"));
}

function notAllowed() {
  setTitle("Not allowed");
  return empty("shield", "This page is not for this session", "Sign in with a token that may do more.");
}

/** @param {ApiError} error */
function gone(error) {
  if (error.code !== "unknown_tenant") {
    const title = error.status === 404 ? messageOf(error) : "There is no such thread";
    return notFound(title, "It may have been deleted, or belong to another tenant.");
  }
  setTitle("Not found");
  const toList = h("a", { class: "button primary", href: linkInto(undefined, "#/tenants") }, "Show all tenants");
  return empty("search", messageOf(error), "It may have been erased.", toList);
}

/** @param {OutOfReach} error */
function showOutOfReach({ message, advice }) {
  setTitle("Not found");
  const home = h("a", { class: "button primary", href: linkInto(undefined) }, "Go to your own tenant");
  document.body.replaceChildren(h("main", "sign-in", empty("search", message, advice, home)));
}

/** @param {Identity} identity @param {AbortSignal} signal */
function showPages(identity, signal) {
  const feed = new Feed(signal);
  const stale = staleNotice();
  const view = h("div", "contents");
  const main = h("main", { tabindex: "-1" }, stale.element, identity.isVisiting && visitNotice(identity), view);
  document.body.replaceChildren(shell(main, identity, feed, signal));
  feed.addEventListener("figures", () => stale.report(feed, feed.loss), { signal });
  bindKeys(identity, signal);
  let pageLifetime = new AbortController();
  let shown = "";

  function show() {
    const { segments, query } = currentRoute();
    const page = mayOpen(identity, segments) ? pageFor(segments) : notAllowed;
    // A run's page changes its own tabs, and keeps the events that it has read.
    const name = page === runPage ? segments.slice(0, 4).join("/") : "";
    if (name && name === shown) return;
    pageLifetime.abort();
    pageLifetime = new AbortController();
    shown = name;
    const pageSignal = AbortSignal.any([signal, pageLifetime.signal]);
    const report = (/** @type {object} */ source, /** @type {unknown} */ error) => {
      if (!(error instanceof ApiError && error.isGone)) return stale.report(source, error);
      pageLifetime.abort();
      document.querySelector("dialog")?.close();
      view.replaceChildren(gone(error));
    };
    const sourcesUntil = (/** @type {AbortSignal} */ end) => sources(feed, report, AbortSignal.any([pageSignal, end]));
    main.focus();
    view.replaceChildren(
      page?.({ ...sourcesUntil(pageSignal), sourcesUntil, identity, feed, segments, query, setTitle }) ??
        notFound("There is no such page", "The link may be cut short."),
    );
    /** @type {HTMLElement | null} */ (main.querySelector("[data-first]"))?.focus();
  }
  addEventListener("hashchange", show, { signal });
  show();
}

/** Signs in with the code in the URL, if there is one. Gives what was wrong with it. */
async function useLink() {
  const code = location.hash.match(/^#code=(.+)/)?.[1];
  if (!code) return undefined;
  history.replaceState(null, "", "#/");
  return signIn({ code }).then(() => undefined, messageOf);
}

/** @param {string} [notice] What went wrong as the visit before ended. */
async function start(notice) {
  const problem = (await useLink()) ?? notice;
  const visit = new AbortController();
  const restart = (/** @type {Event | void} */ cause) => {
    visit.abort();
    start(cause instanceof CustomEvent ? cause.detail : undefined);
  };
  // A link that is pasted into an open tab changes only the fragment.
  addEventListener("hashchange", () => location.hash.startsWith("#code=") && restart(), { signal: visit.signal });
  try {
    const identity = await readIdentity();
    session.addEventListener("ended", restart, { signal: visit.signal });
    showPages(identity, visit.signal);
  } catch (error) {
    if (error instanceof OutOfReach) return showOutOfReach(error);
    if (error instanceof ApiError && error.mayPass && hasSession()) {
      const stale = staleNotice();
      stale.report(visit, error);
      document.body.replaceChildren(stale.element);
      return void setTimeout(() => visit.signal.aborted || restart(), RETRY_MS);
    }
    const isFirstVisit = error instanceof ApiError && error.status === 401 && !hasSession();
    signInPage(problem ?? (isFirstVisit ? "" : messageOf(error)), restart);
  }
}

applyTheme();
watchPointer();
start();
