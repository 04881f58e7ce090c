// The protocol crate against the official packages, on generated streams.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { compareProtobuf, compareServed, compareVerdicts } from "./lib/comparisons.mjs";
import { startDriver } from "./lib/driver.mjs";

const STREAMS = Number(process.env.RUNBUS_SEEDS ?? 2400);

let driver;
const answers = [];

before(async () => {
  driver = await startDriver();
  for (let seed = 0; seed < STREAMS; seed++) answers.push(await driver.ask({ seed }));
});
after(() => driver?.stop());

/** Runs `compare` on every stream, and counts what it returns. */
async function tally(t, compare) {
  const counts = {};
  for (const [seed, answer] of answers.entries()) {
    const result = await compare(answer, driver).catch((error) => assert.fail(`seed ${seed}: ${error.message}`));
    counts[result] = (counts[result] ?? 0) + 1;
  }
  t.diagnostic(JSON.stringify(counts));
  return counts;
}

test("strict and the reducer agree with @ag-ui/client", async (t) => {
  const { clean, warned, rejected } = await tally(t, compareVerdicts);
  assert.ok(Math.min(clean, warned, rejected) > STREAMS / 10, "each verdict must be well represented");
});

test("the official clients accept every repaired, caught-up and downgraded stream", async (t) => {
  await tally(t, compareServed);
});

test("protobuf agrees with @ag-ui/proto in both directions", async (t) => {
  const compared = (await tally(t, compareProtobuf)).true;
  assert.ok(compared > STREAMS / 3, "enough streams must have a protobuf form");
});
