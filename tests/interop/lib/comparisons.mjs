// What must hold between the driver's answer for one stream and the official packages.
import assert from "node:assert/strict";
import { EventType } from "@ag-ui/client";
import { decode, encode } from "@ag-ui/proto";
import { readAsCurrent, readAsOld } from "./official.mjs";

const KNOWN_TYPES = new Set(Object.values(EventType));
const MADE_UP_ID = /^(made-\d+|[0-9a-f]{8}-[0-9a-f-]{27})$/;

/** Both sides make up ids for `THINKING_*` events, and Rust strings hold no half characters. */
function comparable(value) {
  const plain = (text) => (MADE_UP_ID.test(text) ? "made up" : text.toWellFormed().replaceAll("\ufffd", ""));
  return JSON.parse(JSON.stringify(value), (_, member) => (typeof member === "string" ? plain(member) : member));
}

const assertSame = (ours, theirs, what) => assert.deepEqual({ [what]: comparable(ours) }, { [what]: comparable(theirs) });

/** Later events change both of the client's twins, and only the first of ours. */
function assertSameThread(ours, { thread, hasTwins }, what) {
  assertSame(hasTwins ? { ...ours, messages: thread.messages } : ours, thread, what);
}

async function accepted(reading, what) {
  const result = await reading;
  assert.equal(result.rejected, undefined, `${what} was rejected: ${result.rejected}`);
  return result;
}

/** Strict refuses what the client rejects; what it takes without a warning keeps its meaning. */
export async function compareVerdicts({ input, items, strict, repair }) {
  // The client knows no hooks.
  if (items.some((item) => item.startsWith('{"hook"'))) return "hooks";
  const direct = await readAsCurrent(items, input);
  assert.equal(strict.refusal !== null, direct.rejected !== undefined, `we: ${strict.refusal}; client: ${direct.rejected}`);
  if (direct.rejected) {
    assert.notDeepEqual(repair.findings, [], `repair has no finding for: ${direct.rejected}`);
    return "rejected";
  }
  assertSameThread(strict.thread, direct, "strict");
  if (direct.warnings.length > 0) return "warned";
  // An open item is saved from a snapshot or an activity at once. The warning comes with its next event, if any.
  const isSaved = ({ code, action }) => action === "repaired" && ["snapshot_conflict", "shared_id"].includes(code);
  if (repair.findings.some(isSaved)) return "saved";
  assertSameThread(repair.thread, direct, "repair");
  return "clean";
}

/** Each client accepts each form of the stream, and the current one holds what we hold. */
export async function compareServed({ input, repair }) {
  const served = await accepted(readAsCurrent(repair.events, input), "the repaired stream");
  assertSameThread(repair.thread, served, "served");
  await accepted(readAsCurrent(repair.caughtUp), "the catch-up");
  await accepted(readAsOld(repair.downgraded, input), "the downgrade");
  await accepted(readAsOld(repair.caughtUpDowngraded, input), "the downgraded catch-up");
  return "accepted";
}

/** Each decoder reads the other's frames as it reads the official round trip. */
export async function compareProtobuf({ repair }, driver) {
  const ours = [];
  for (let rest = Buffer.from(repair.protobuf); rest.length > 0; rest = rest.subarray(4 + rest.readUInt32BE())) {
    ours.push(decode(rest.subarray(4, 4 + rest.readUInt32BE())));
  }
  // Protobuf has no form for unknown events and operations, or for half a character.
  const theirs = repair.events.filter((event) => KNOWN_TYPES.has(JSON.parse(event).type)).map(encodeIfPossible);
  if (theirs.includes(undefined)) return false;
  const expected = theirs.map(decode);
  assertSame(ours, expected, "encoded by us");
  const prefix = (frame) => Buffer.from(new Uint32Array([frame.length]).buffer).reverse();
  const decoded = await driver.ask({ protobuf: [...Buffer.concat(theirs.flatMap((frame) => [prefix(frame), frame]))] });
  assertSame(decoded.map((event) => JSON.parse(event)), expected, "decoded by us");
  return true;
}

function encodeIfPossible(json) {
  const warn = console.warn;
  let isFaithful = !/\\ud[89a-f]/i.test(json);
  console.warn = () => (isFaithful = false);
  try {
    const frame = encode(JSON.parse(json));
    return isFaithful ? frame : undefined;
  } catch {
    return undefined;
  } finally {
    console.warn = warn;
  }
}
