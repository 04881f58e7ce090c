// Nothing is lost and nothing doubled, whatever happens to the hub, the page, the token or the storage.
import assert from "node:assert/strict";
import { test } from "node:test";
import { jwtFor } from "../../../tests/interop/lib/site.mjs";
import { counting, delta, text, textEnd, textStart } from "./lib/agents.mjs";
import { deltasOf, heldBy, DEADLINE, fixtures, TOKEN, until } from "./lib/fixture.mjs";

const fixture = fixtures();

const deltas = (id, from, to) => counting(from, to).map((part) => delta(id, part));

/** Asserts that the hub holds exactly the runs and events that the browser does. */
async function assertSame(tab, { runs, log }) {
  await tab.flushed();
  const [local, published] = [await tab.localRuns(), await runs()];
  assert.deepEqual(
    published.map(({ runId }) => runId),
    local.map(({ id }) => id),
  );
  for (const [index, run] of published.entries()) assert.deepEqual(await log(run), local[index].events);
}

/** In the page: keeps every later write waiting until the page is gone, as a slow disk can. */
async function stallIndexedDb() {
  const [{ name }] = await indexedDB.databases();
  const opened = await new Promise((resolve) => (indexedDB.open(name).onsuccess = resolve));
  const store = opened.target.result.transaction("heads", "readwrite").objectStore("heads");
  const stall = () => (store.count().onsuccess = stall);
  stall();
}

test("nothing is lost or doubled across a hub outage and a page reload", DEADLINE, async (t) => {
  const set = await fixture(t, "");
  const { hub, open, runs, log, endings, hubHas, thread } = set;
  const tab = await open({ name: "Outage" });
  const first = await tab.ask("One");
  first.start(textStart("a"), deltas("a", 0, 100));
  await hubHas(104);

  await hub.crashAndRestart(async () => {
    first.send(deltas("a", 100, 6000), textEnd("a"));
    first.finish();
    await tab.ended();
    await tab.exchange("Two", text("b", ...counting(6000, 6100)));
    assert.equal(await tab.page.evaluate(() => app.recorder.flush()), false);

    const third = await tab.ask("Three");
    third.start(textStart("c"), deltas("c", 6100, 6150));
    await tab.shows(counting(6100, 6150).join(""));
    await tab.page.evaluate(stallIndexedDb);
    third.send(deltas("c", 6150, 6200));
    await tab.shows(counting(6100, 6200).join(""));
    await tab.reload();
    await tab.exchange("Four", text("d", ...counting(6200, 6300)));
    assert.ok(await tab.page.evaluate(() => app.recorder.status.unsent > 6000));
  });

  await assertSame(tab, set);
  const logs = await Promise.all((await runs()).map(log));
  assert.deepEqual(deltasOf(logs.flat()), counting(0, 6300));
  // Chromium may fail the page's request just before it says that the page is leaving.
  assert.match((await endings()).join(), /^finished,finished,(page_closed|client_error),finished$/);
  assert.deepEqual(heldBy(await thread()), await tab.held());
  assert.equal((await thread()).name, "Outage");
  assert.deepEqual(await tab.page.evaluate(() => [app.recorder.status.error, localStorage.length]), [undefined, 0]);
});

test("batches whose answers are lost are not doubled", DEADLINE, async (t) => {
  const set = await fixture(t);
  const tab = await set.open();
  let requests = 0;
  await tab.page.route("**/events?*", async (route) => {
    const response = await route.fetch();
    await (requests++ % 2 === 0 ? route.abort() : route.fulfill({ response }));
  });
  const run = await tab.ask("One");
  run.start(textStart("a"), deltas("a", 0, 10));
  await set.hubHas(14);
  run.send(deltas("a", 10, 20), textEnd("a"));
  run.finish();
  await tab.ended();
  await assertSame(tab, set);
  assert.ok(requests >= 4);
});

test("a tab that is closed ends its run at once", DEADLINE, async (t) => {
  const { open, hubHas, endings, runs, log } = await fixture(t);
  const tab = await open();
  const run = await tab.ask("One");
  run.start(textStart("a"));
  await hubHas(4);
  await until(() => tab.page.evaluate(() => app.recorder.status.unsent === 0));
  run.send(delta("a", "Last words"));
  await tab.shows("Last words");
  await tab.page.close({ runBeforeUnload: true });
  await until(async () => (await endings())[0] !== "running");
  assert.match((await endings()).join(), /^(page_closed|client_error)$/);
  assert.deepEqual(deltasOf(await log((await runs())[0])), ["Last words"]);
});

test("a second tab waits for the first on the thread, and ends the run of a tab that crashes", DEADLINE, async (t) => {
  const set = await fixture(t);
  const first = await set.open();
  const run = await first.ask("One");
  run.start(textStart("a"), deltas("a", 0, 5));
  await set.hubHas(9);
  const second = await set.open();
  await second.exchange("Two", text("b", "Waiting"));
  run.send(deltas("a", 5, 10));
  await set.hubHas(14);
  assert.deepEqual(await set.endings(), ["running"]);

  // The hub gets more than IndexedDB does, and the page has no last word.
  await first.page.evaluate(() => void (IDBObjectStore.prototype.put = undefined));
  run.send(deltas("a", 10, 11));
  await set.hubHas(15);
  (await set.context.newCDPSession(first.page)).send("Page.crash").catch(() => {});
  await second.flushed();
  assert.deepEqual(await set.endings(), ["page_closed", "finished"]);
  assert.deepEqual(deltasOf(await set.log((await set.runs())[0])), counting(0, 11));
});

test("a run that the hub ends early is sent again whole, and the thread holds it once", DEADLINE, async (t) => {
  const { hub, open, path, hubHas, runs, endings, thread } = await fixture(t);
  const tab = await open();
  const thought = (type, fields) => ({ type: `REASONING_MESSAGE_${type}`, messageId: "r", ...fields });
  const run = await tab.ask("One");
  run.start(
    thought("START", { role: "reasoning" }),
    thought("CONTENT", { delta: "Hm" }),
    thought("END"),
    textStart("a"),
    delta("a", "Half"),
  );
  await hubHas(8);
  await hub.json(`${path}/runs/${(await runs())[0].id}/cancel`, { method: "POST" });
  run.send(delta("a", " and half"), textEnd("a"));
  run.finish();
  await tab.ended();
  await tab.flushed();
  assert.deepEqual(await endings(), ["cancelled", "finished"]);
  assert.deepEqual(heldBy(await thread()), await tab.held());
});

test("a silent run sends empty batches, and a hub that has lost it gets it again", DEADLINE, async (t) => {
  const set = await fixture(t);
  await set.context.clock.install();
  const tab = await set.open();
  const run = await tab.ask("One");
  run.start(text("a", "Before"));
  await set.hubHas(6);
  await tab.flushed();
  assert.ok((await set.hub.request(set.path, { method: "DELETE" })).ok);
  await until(() => set.context.clock.fastForward(15_000).then(async () => (await set.runs()).length > 0));
  run.finish();
  await tab.ended();
  await assertSame(tab, set);
});

test("runs wait for a token that works, and never go out with another account's", DEADLINE, async (t) => {
  const { hub, open, path } = await fixture(t);
  const tab = await open({ account: "ada", token: jwtFor("ada", -3600) });
  await tab.exchange("Private", text("a", "Yes"));
  assert.equal(await tab.page.evaluate(() => app.recorder.flush()), false);
  assert.match(await tab.page.evaluate(() => app.recorder.status.error.message), /HTTP 401.*expired/);

  await open({ account: "bob", token: TOKEN }, tab.page);
  await tab.flushed();
  assert.deepEqual(await tab.list(), []);
  assert.equal((await hub.request(path)).status, 404);

  const { token } = await hub.json("/v1/tokens", { method: "POST", body: { scopes: ["publish"] } });
  await tab.page.evaluate(
    (tokens) => {
      const token = async () => (tokens.length > 1 ? tokens.shift() : tokens[0]);
      app.recorder = new app.Recorder({ ...app.config.options, account: "ada", token, onError() {} });
    },
    [jwtFor("ada", -3600), `${token}\r\n`],
  );
  await tab.flushed();
  assert.deepEqual(
    (await hub.json(path)).messages.map(({ content }) => content),
    ["Private", "Yes"],
  );
});

test("a token that may only publish records all but the name", DEADLINE, async (t) => {
  const set = await fixture(t);
  const { token } = await set.hub.json("/v1/tokens", { method: "POST", body: { scopes: ["publish"] } });
  const tab = await set.open({ token, name: "Named" });
  await tab.exchange("One", text("a", "Yes"));
  await assertSame(tab, set);
  assert.deepEqual(await tab.errors(), ["name_refused"]);
});

test("with IndexedDB full, runs wait in memory, and outlast a reload", DEADLINE, async (t) => {
  const set = await fixture(t);
  const tab = await set.open({ hub: undefined });
  const devtools = await set.context.newCDPSession(tab.page);
  await tab.page.goto(new URL("logo.svg", tab.page.url()).href);
  const { origin } = new URL(tab.page.url());
  await devtools.send("Storage.clearDataForOrigin", { origin, storageTypes: "all" });
  await devtools.send("Storage.overrideQuotaForOrigin", { origin, quotaSize: 1 });
  await set.open({}, tab.page);

  await tab.page.route("**/events?*", (route) => route.abort());
  await tab.exchange("One", text("a", ...counting(0, 500)));
  await until(async () => (await tab.errors()).includes("storage_failed"));
  await tab.reload();
  await tab.exchange("Two", text("b", ...counting(500, 510)));
  await tab.page.unroute("**/events?*");
  await tab.flushed();
  assert.deepEqual(await set.endings(), ["finished", "finished"]);
  assert.deepEqual(deltasOf((await Promise.all((await set.runs()).map(set.log))).flat()), counting(0, 510));
});

test("a page with no Web Locks, as on plain HTTP, still sends what the one before it left", DEADLINE, async (t) => {
  const set = await fixture(t);
  await set.context.addInitScript(() => delete Navigator.prototype.locks);
  const tab = await set.open({ token: "not yet the right one, and long enough" });
  (await tab.ask("One")).start(textStart("a"), delta("a", "Cut"));
  await tab.shows("Cut");
  await set.open({}, tab.page);
  await assertSame(tab, set);
  assert.deepEqual(
    (await set.runs()).map(({ status }) => status),
    ["failed"],
  );
});

test("a recording that is deleted before it was sent is never sent", DEADLINE, async (t) => {
  const { open, thread } = await fixture(t);
  const tab = await open();
  await tab.page.route("**/events?*", (route) => route.abort());
  await tab.exchange("Forget this", []);
  assert.equal(await tab.page.evaluate(() => app.recorder.flush()), false);
  await tab.page.evaluate(() => app.recorder.delete(app.recorder.status.recordingId));
  await tab.flushed();
  await tab.page.unroute("**/events?*");
  await tab.reload();
  await tab.flushed();
  assert.deepEqual(await tab.list(), []);
  await assert.rejects(thread(), /404/);
});
