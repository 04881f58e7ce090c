// What differs between two JSON values.
import { isObject, isSame } from "./json.js";

/** `before` is missing for an addition, and `after` for a removal.
 * @typedef {{path: string, before?: unknown, after?: unknown}} Change */

/** Paths are JSON pointers. @param {unknown} before @param {unknown} after @param {string} [path] @returns {Generator<Change>} */
export function* differences(before, after, path = "") {
  if (Array.isArray(before) && Array.isArray(after)) {
    // Without their common end, one insertion is one change and not a change of all that follows.
    let ofBefore = before.length;
    let ofAfter = after.length;
    while (ofBefore && ofAfter && isSame(before[ofBefore - 1], after[ofAfter - 1])) {
      ofBefore--;
      ofAfter--;
    }
    for (let at = 0; at < Math.max(ofBefore, ofAfter); at++) {
      yield* differences(at < ofBefore ? before[at] : undefined, at < ofAfter ? after[at] : undefined, `${path}/${at}`);
    }
  } else if (isObject(before) && isObject(after) && Array.isArray(before) === Array.isArray(after)) {
    const own = (/** @type {Record<string, unknown>} */ object, /** @type {string} */ key) =>
      Object.hasOwn(object, key) ? object[key] : undefined;
    for (const key of new Set([...Object.keys(before), ...Object.keys(after)])) {
      yield* differences(
        own(before, key),
        own(after, key),
        `${path}/${key.replaceAll("~", "~0").replaceAll("/", "~1")}`,
      );
    }
  } else if (!isSame(before, after)) {
    yield { path, before, after };
  }
}
