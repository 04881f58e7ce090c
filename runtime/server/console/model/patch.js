// JSON Patch. A patch makes a new value, which shares whatever it did not change with the old one.
import { isObject, isSame } from "./json.js";

/** @typedef {{op: string, path: string, from?: string, value?: unknown}} Operation */

class Failure extends Error {}

/** @param {string} pointer */
function keysOf(pointer) {
  const keys = pointer.split("/").map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"));
  // Clients refuse a path through a prototype.
  const isBanned = (/** @type {string} */ key, /** @type {number} */ at) =>
    key === "__proto__" || (key === "prototype" && keys[at - 1] === "constructor");
  if (keys[0] !== "" || keys.some(isBanned)) throw new Failure();
  return keys.slice(1);
}

/** @param {unknown} parent @param {string} key */
function member(parent, key) {
  if (!isObject(parent) || !Object.prototype.propertyIsEnumerable.call(parent, key)) throw new Failure();
  return parent[key];
}

/** @param {unknown} root @param {string} pointer */
const valueAt = (root, pointer) => keysOf(pointer).reduce(member, root);

/** @param {unknown} parent @param {string[]} keys @param {string} op @param {unknown} [value] @returns {unknown} */
function edited(parent, keys, op, value) {
  if (keys.length === 0) return op === "remove" ? null : value;
  const [key, ...rest] = keys;
  if (rest.length > 0) return edited(parent, [key], "replace", edited(member(parent, key), rest, op, value));
  const isInsertion = op !== "replace" && op !== "remove";
  if (!isInsertion) member(parent, key);
  if (Array.isArray(parent)) {
    const index = key === "-" ? parent.length : /^\d+$/.test(key) ? Number(key) : NaN;
    // Clients put what is copied or moved past the end of an array last.
    if (Number.isNaN(index) || (index > parent.length && op === "add")) throw new Failure();
    return parent.toSpliced(index, isInsertion ? 0 : 1, ...(op === "remove" ? [] : [value]));
  }
  if (!isObject(parent)) throw new Failure();
  const copy = { ...parent, [key]: value };
  if (op === "remove") delete copy[key];
  return copy;
}

/** @param {unknown} root @param {Operation} operation */
function applyOne(root, { op, path, from = "", value }) {
  switch (op) {
    case "add":
    case "replace":
    case "remove":
      return edited(root, keysOf(path), op, value);
    case "copy":
      return edited(root, keysOf(path), op, valueAt(root, from));
    case "move":
      if (path.startsWith(`${from}/`)) throw new Failure();
      return edited(edited(root, keysOf(from), "remove"), keysOf(path), op, valueAt(root, from));
    case "test":
      if (!isSame(valueAt(root, path), value)) throw new Failure();
      return root;
    default:
      return root;
  }
}

/** `root` after `patch`, or `root` itself if any operation fails. @param {unknown} root @param {Operation[]} patch */
export function patched(root, patch) {
  try {
    return patch.reduce(applyOne, root);
  } catch (error) {
    if (error instanceof Failure) return root;
    throw error;
  }
}
