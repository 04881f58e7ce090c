// A run's interrupts, with the controls that answer them.
/** @import { Answer, Interrupt, ToolCall } from "../app/types.js" */
/** @import { Child } from "./dom.js" */
import { isObject, parseJson } from "../model/values.js";
import { h } from "./dom.js";
import { asText } from "./format.js";
import { icon } from "./icons.js";
import { payload } from "./json.js";
import { messageOf, problemLine } from "./notices.js";
import { field, select } from "./parts.js";

const MAX_FIELDS = 50;

/** What was asked. @param {Interrupt} interrupt @param {ToolCall[]} calls @param {...Child} rest */
export function question({ reason, message, toolCallId, expiresAt }, calls, ...rest) {
  const call = calls.findLast(({ id }) => id === toolCallId)?.function;
  const expiry = expiresAt && !Number.isNaN(Date.parse(expiresAt)) && `expires ${new Date(expiresAt).toLocaleString()}`;
  return h(
    "div",
    "question stack",
    h("div", "row", h("span", "tag", reason), expiry && h("span", "faint", expiry)),
    h("p", "asked", message ?? "The agent needs an answer before it goes on."),
    call && h("div", "card call", h("header", "", icon("tool"), h("strong", "", call.name)), payload(call.arguments)),
    rest,
  );
}

/** @param {string} label @param {unknown} initial @param {boolean} [isOptional] */
function jsonControl(label, initial, isOptional) {
  const text = h("textarea", { class: "mono", rows: 2, spellcheck: "false" }, JSON.stringify(initial) ?? "");
  const value = () => {
    const parsed = parseJson(text.value);
    if (parsed === undefined && !(isOptional && !text.value.trim())) throw new Error(`${label} is not valid JSON`);
    return parsed;
  };
  return { element: field(`${label} (JSON)`, text), value };
}

/** The control for a value that `schema` describes.
 * @param {string} name @param {Record<string, any>} schema @param {boolean} isRequired
 * @returns {{element: HTMLElement, value: () => unknown}} */
function control(name, schema, isRequired) {
  const label = typeof schema.title === "string" ? schema.title : name;
  if (Array.isArray(schema.enum)) {
    const choice = select(
      label,
      schema.enum.map((option, index) => [String(index), asText(option)]),
      String(Math.max(0, schema.enum.indexOf(schema.default))),
      () => {},
    );
    return { element: field(label, choice), value: () => schema.enum[Number(choice.value)] };
  }
  const type = new Map([
    ["string", "text"],
    ["number", "number"],
    ["integer", "number"],
    ["boolean", "checkbox"],
  ]).get(schema.type);
  if (!type) return jsonControl(label, schema.default, !isRequired);
  const input = h("input", {
    type,
    step: schema.type === "number" ? "any" : undefined,
    required: isRequired && type !== "checkbox",
    checked: schema.default === true,
    value: asText(schema.default),
    placeholder: asText(schema.description),
  });
  const typed = () => (type === "number" ? input.valueAsNumber : input.value);
  return {
    element: field(label, input),
    value: () => (type === "checkbox" ? input.checked : input.value ? typed() : undefined),
  };
}

/** The fields of an answer, and what each decision sends. @param {Interrupt} interrupt */
function editorFor({ responseSchema: schema }) {
  const cancelled = { status: "cancelled" };
  if (schema?.type === "boolean")
    return { fields: [], reply: (/** @type {boolean} */ payload) => ({ status: "resolved", payload }) };
  if (!schema || !isObject(schema.properties) || Object.keys(schema.properties).length > MAX_FIELDS) {
    const { element, value } = schema
      ? control("Answer", schema, true)
      : jsonControl("Answer", { approved: true }, true);
    return {
      fields: schema ? element : h("details", "", h("summary", "faint", "Edit the answer"), element),
      reply: (/** @type {boolean} */ isYes) => (isYes ? { status: "resolved", payload: value() } : cancelled),
    };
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
    reply: (/** @type {boolean} */ isYes) => {
      if (!isYes) return approved ? { status: "resolved", payload: { approved: false } } : cancelled;
      return { status: "resolved", payload: { ...(approved && { approved: true }), ...values() } };
    },
  };
}

/**
 * One run must answer them all, so `send` is called once each has a decision.
 * @param {Interrupt[]} interrupts @param {ToolCall[]} calls @param {(answers: Answer[]) => Promise<unknown>} send
 */
export function answerForm(interrupts, calls, send) {
  /** @type {Map<string, Answer>} */
  const answers = new Map();
  const problem = problemLine();

  function form(/** @type {Interrupt} */ interrupt) {
    const { fields, reply } = editorFor(interrupt);
    const hasExpired = Date.parse(interrupt.expiresAt ?? "") < Date.now();
    const yes = h(
      "button",
      { class: "button primary", disabled: hasExpired },
      icon("check"),
      hasExpired ? "Expired" : "Approve",
    );
    const no = h("button", { class: "button", formnovalidate: true }, icon("close"), "Decline");
    async function decide(/** @type {SubmitEvent} */ event) {
      event.preventDefault();
      const isYes = event.submitter === yes;
      try {
        answers.set(interrupt.id, {
          interruptId: interrupt.id,
          ...(hasExpired ? { status: "cancelled" } : reply(isYes)),
        });
        yes.ariaPressed = String(isYes);
        no.ariaPressed = String(!isYes);
        problem.textContent = "";
        if (answers.size < interrupts.length) return;
        all.disabled = true;
        await send([...answers.values()]);
      } catch (error) {
        problem.textContent = messageOf(error);
        all.disabled = false;
      }
    }
    return h("form", { onsubmit: decide }, question(interrupt, calls, fields, h("div", "row", yes, no)));
  }
  const hint = interrupts.length > 1 && h("p", "faint", "The agent goes on once each of these has a decision.");
  const all = h("fieldset", "stack", interrupts.map(form), hint, problem);
  return all;
}
