// The fields of an answer, made from its interrupt's schema.
/** @import { Answer, Interrupt } from "../app/types.js" */
/** @import { Child } from "./dom.js" */
import { isObject, parseJson } from "../model/json.js";
import { misfits } from "../model/schema.js";
import { h } from "./dom.js";
import { asText } from "./format.js";
import { field, select } from "./parts.js";

const MAX_FIELDS = 50;
const INPUT_TYPES = new Map([
  ["string", "text"],
  ["number", "number"],
  ["integer", "number"],
  ["boolean", "checkbox"],
]);

/** @typedef {{element: HTMLElement, value: () => unknown}} Control */

/** @param {string} label @param {unknown} initial @param {boolean} isRequired @returns {Control} */
function jsonControl(label, initial, isRequired) {
  const text = h("textarea", { class: "mono", rows: 2, spellcheck: "false" }, JSON.stringify(initial) ?? "");
  const value = () => {
    const parsed = parseJson(text.value);
    if (parsed === undefined && (isRequired || text.value.trim())) throw new Error(`${label} is not valid JSON`);
    return parsed;
  };
  return { element: field(`${label} (JSON)`, text), value };
}

/** Nothing is chosen for the user, unless the schema has a default.
 * @param {string} label @param {Record<string, any>} schema @returns {Control} */
function choiceControl(label, { enum: options, default: initial }) {
  /** @type {[string, string][]} */
  const named = options.map((/** @type {unknown} */ option, /** @type {number} */ index) => [
    String(index),
    asText(option),
  ]);
  const choice = select(label, [["-1", "–"], ...named], String(options.indexOf(initial)), () => {});
  return { element: field(label, choice), value: () => options[Number(choice.value)] };
}

/** The control for a value that `schema` describes.
 * @param {string} name @param {Record<string, any>} schema @param {boolean} isRequired @returns {Control} */
function control(name, schema, isRequired) {
  const label = typeof schema.title === "string" ? schema.title : name;
  if (Array.isArray(schema.enum)) return choiceControl(label, schema);
  const type = INPUT_TYPES.get(schema.type);
  if (!type) return jsonControl(label, schema.default, isRequired);
  const input = h("input", {
    type,
    dir: "auto",
    step: type === "number" && "any",
    "aria-required": isRequired && type !== "checkbox" && "true",
    checked: schema.default === true,
    value: asText(schema.default),
    placeholder: asText(schema.description),
  });
  function value() {
    if (type === "checkbox") return input.checked;
    if (input.validity.badInput) throw new Error(`${label} must be a number`);
    if (!input.value) return undefined;
    return type === "number" ? (parseJson(input.value) ?? input.valueAsNumber) : input.value;
  }
  return { element: field(label, input), value };
}

/** The fields, the payload that approves, and the one that declines if the schema has room for that.
 * @param {Interrupt["responseSchema"]} schema @returns {{fields: Child, yes: () => unknown, no?: unknown}} */
function fieldsFor(schema) {
  if (schema?.type === "boolean") return { fields: [], yes: () => true, no: false };
  if (!schema) {
    const { element, value } = jsonControl("Answer", { approved: true }, true);
    return { fields: h("details", "", h("summary", "faint", "Edit the answer"), element), yes: value };
  }
  if (!isObject(schema.properties) || Object.keys(schema.properties).length > MAX_FIELDS) {
    const { element, value } = control("Answer", schema, true);
    return { fields: element, yes: value };
  }
  // The buttons themselves fill in `approved`.
  const { approved, ...others } = schema.properties;
  const required = Array.isArray(schema.required) ? schema.required : [];
  const controls = Object.entries(others).map(([name, inner]) => ({
    name,
    ...control(name, isObject(inner) ? inner : {}, required.includes(name)),
  }));
  const values = () => Object.fromEntries(controls.map(({ name, value }) => [name, value()]));
  return {
    fields: controls.map(({ element }) => element),
    yes: () => ({ ...(approved && { approved: true }), ...values() }),
    no: approved && { approved: false },
  };
}

/** The fields of an answer, and what each decision sends. An approval that does not fit the schema throws.
 * @param {Interrupt} interrupt */
export function answerFields({ id: interruptId, responseSchema: schema }) {
  const { fields, yes, no } = fieldsFor(schema);
  return {
    fields,
    /** @returns {Answer} */
    approval() {
      const payload = yes();
      const [misfit] = payload === undefined ? ["the answer must be given"] : misfits(schema, payload, "the answer");
      if (misfit) throw new Error(misfit);
      return { interruptId, status: "resolved", payload };
    },
    /** @type {Answer} */
    refusal: no === undefined ? { interruptId, status: "cancelled" } : { interruptId, status: "resolved", payload: no },
  };
}
