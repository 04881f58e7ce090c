// The limits of a tenant or a user, as text and as the fields of a form.
/** @import { LimitName, Limits } from "../app/types.js" */
import { h } from "./dom.js";
import { bytes, count } from "./format.js";
import { facts, field } from "./parts.js";

const MIB = 1024 ** 2;

/** @typedef {{name: LimitName, label: string, least: number, isSize?: boolean}} Limit */

/** @type {Limit[]} */
export const USER_LIMITS = [
  { name: "maxTokensPerDay", label: "Tokens a day", least: 0 },
  { name: "maxStoredBytes", label: "Stored", least: 0, isSize: true },
  { name: "maxConcurrentRuns", label: "Concurrent runs", least: 0 },
  { name: "maxRunStartsPerMinute", label: "Run starts a minute", least: 1 },
];

/** @type {Limit[]} */
export const TENANT_LIMITS = [
  ...USER_LIMITS,
  { name: "maxViewers", label: "Open streams", least: 0 },
  { name: "maxRequestsPerMinute", label: "Requests a minute", least: 1 },
];

/** @param {Limit[]} list @param {Limits} limits @param {(name: LimitName) => string} [sourceOf] Where a limit comes from. */
export function limitFacts(list, limits, sourceOf) {
  const shown = (/** @type {Limit} */ { name, isSize }) => {
    const value = limits[name] ?? null;
    if (value === null) return h("span", "faint", "Not set");
    return [isSize ? bytes(value) : count(value), sourceOf && h("span", "faint", ` · ${sourceOf(name)}`)];
  };
  return facts(Object.fromEntries(list.map((limit) => [limit.label, shown(limit)])), "facts settings");
}

/** @param {Limit[]} list @param {Limits} limits @param {string} whenEmpty What an empty field stands for. */
export function limitFields(list, limits, whenEmpty) {
  const inputs = list.map(({ name, least, isSize }) => {
    const value = limits[name] ?? null;
    return h("input", {
      type: "number",
      min: least,
      step: isSize ? "any" : 1,
      placeholder: whenEmpty,
      value: value === null ? "" : isSize ? Number((value / MIB).toPrecision(7)) : value,
    });
  });
  /** @param {Limit} limit @param {HTMLInputElement} input */
  function valueOf({ label, isSize }, input) {
    if (!input.value) return null;
    const value = Math.round(input.valueAsNumber * (isSize ? MIB : 1));
    if (!Number.isSafeInteger(value)) throw new Error(`the limit “${label}” is too large`);
    return value;
  }
  return {
    fields: list.map(({ label, isSize }, index) => field(isSize ? `${label}, in MiB` : label, inputs[index])),
    /** Only what has been edited, so that no other limit is rounded, or set back over somebody else's change.
     * @returns {Limits} */
    changes: () =>
      Object.fromEntries(
        list.flatMap((limit, index) =>
          inputs[index].value === inputs[index].defaultValue ? [] : [[limit.name, valueOf(limit, inputs[index])]],
        ),
      ),
  };
}
