// Checking an answer against the common keywords of a JSON Schema. Any other keyword allows everything.
import { isLongNumber, isObject, isSame } from "./json.js";

/** @param {unknown} value @returns {string[]} */
function typesOf(value) {
  if (value === null) return ["null"];
  if (Array.isArray(value)) return ["array"];
  if (typeof value !== "number" && !isLongNumber(value)) return [typeof value];
  return Number.isInteger(numberOf(value)) ? ["number", "integer"] : ["number"];
}

/** @param {unknown} value */
const numberOf = (value) => Number(JSON.stringify(value));

/** @param {string} pattern @param {string} text */
function matches(pattern, text) {
  try {
    return new RegExp(pattern, "u").test(text);
  } catch {
    // The agent checks a pattern that JavaScript cannot read.
    return true;
  }
}

/** Each keyword that bounds a measure of a value: the type that has it, whether it holds, and what it asks for.
 * @type {[string, string, (measure: number, bound: number) => boolean, string][]} */
const BOUNDS = [
  ["minimum", "number", (number, bound) => number >= bound, "be at least #"],
  ["maximum", "number", (number, bound) => number <= bound, "be at most #"],
  ["exclusiveMinimum", "number", (number, bound) => number > bound, "be more than #"],
  ["exclusiveMaximum", "number", (number, bound) => number < bound, "be less than #"],
  [
    "multipleOf",
    "number",
    (number, step) => Math.abs(number / step - Math.round(number / step)) < 1e-9,
    "be a multiple of #",
  ],
  ["minLength", "string", (length, bound) => length >= bound, "have at least # characters"],
  ["maxLength", "string", (length, bound) => length <= bound, "have at most # characters"],
  ["minItems", "array", (length, bound) => length >= bound, "have at least # items"],
  ["maxItems", "array", (length, bound) => length <= bound, "have at most # items"],
];

/** What `value` itself must do to fit. @param {Record<string, any>} schema @param {any} value */
function unmetDemand(schema, value) {
  const types = typesOf(value);
  const allowedTypes = [schema.type].flat().filter((type) => typeof type === "string");
  if (allowedTypes.length && !allowedTypes.some((type) => types.includes(type)))
    return `be of the type ${allowedTypes.join(" or ")}`;
  const options = "const" in schema ? [schema.const] : schema.enum;
  if (Array.isArray(options) && !options.some((option) => isSame(option, value)))
    return `be ${options.map((option) => JSON.stringify(option)).join(" or ")}`;
  if (typeof value === "string" && typeof schema.pattern === "string" && !matches(schema.pattern, value))
    return `match ${schema.pattern}`;
  const measure = () => (types.includes("number") ? numberOf(value) : [...value].length);
  const broken = BOUNDS.find(
    ([keyword, type, holds]) =>
      types.includes(type) &&
      typesOf(schema[keyword]).includes("number") &&
      !holds(measure(), numberOf(schema[keyword])),
  );
  return broken?.[3].replace("#", JSON.stringify(schema[broken[0]]));
}

/** Each reason why `value` does not fit `schema`, as a sentence about `name`.
 * @param {unknown} schema @param {unknown} value @param {string} name @returns {Generator<string>} */
export function* misfits(schema, value, name) {
  if (!isObject(schema)) return;
  const demand = unmetDemand(schema, value);
  if (demand) yield `${name} must ${demand}`;
  const choices = schema.anyOf ?? schema.oneOf;
  if (Array.isArray(choices)) {
    const reasons = choices.map((choice) => misfits(choice, value, name).next().value);
    if (reasons.length && reasons.every(Boolean)) yield reasons[0];
  }
  if (Array.isArray(value)) {
    for (const [at, item] of value.entries()) yield* misfits(schema.items, item, `item ${at + 1} of ${name}`);
  } else if (isObject(value)) {
    const properties = isObject(schema.properties) ? schema.properties : {};
    const titleOf = (/** @type {string} */ key) =>
      typeof properties[key]?.title === "string" ? properties[key].title : key;
    for (const key of Array.isArray(schema.required) ? schema.required : []) {
      if (typeof key === "string" && value[key] === undefined) yield `${titleOf(key)} must be given`;
    }
    for (const [key, inner] of Object.entries(value)) {
      if (inner !== undefined) yield* misfits(properties[key], inner, titleOf(key));
    }
  }
}
