// Reading JSON so that nothing in it changes.
//
// A number that JavaScript would round, such as a 64-bit id, is kept as its digits. It is then an
// object, which `JSON.stringify` writes as it was read.

/** The parts of `JSON` that TypeScript does not know yet.
 * @type {{rawJSON?: (text: string) => object, isRawJSON?: (value: unknown) => boolean}} */
const raw = /** @type {any} */ (JSON);

/** Reading each number's text is slow, so it is done only if one has many digits or a large exponent. */
const LONG_NUMBER = /(?:^|[:,[])\s*-?(?:[\d.]{16}|[\d.]+[eE][+-]?\d{3})/;

/** @param {string} _ @param {unknown} value @param {{source?: string}} [context] */
function keepDigits(_, value, context) {
  const source = typeof value === "number" && context?.source;
  return source && LONG_NUMBER.test(source) && source !== String(value) ? raw.rawJSON?.(source) : value;
}

/** @param {string} text @returns {any} */
export const parseExactly = (text) => JSON.parse(text, LONG_NUMBER.test(text) ? keepDigits : undefined);

/** `undefined` if `text` is not JSON. @param {string} text @returns {unknown} */
export function parseJson(text) {
  try {
    return parseExactly(text);
  } catch {
    return undefined;
  }
}

/** @param {unknown} value */
export const isLongNumber = (value) => raw.isRawJSON?.(value) === true;

/** An object or an array. @param {unknown} value @returns {value is Record<string, any>} */
export const isObject = (value) => typeof value === "object" && value !== null && !isLongNumber(value);

/** Whether two values are the same JSON, in whatever order their keys are.
 * @param {unknown} one @param {unknown} other @returns {boolean} */
export function isSame(one, other) {
  if (one === other) return true;
  if (!isObject(one) || !isObject(other)) return JSON.stringify(one) === JSON.stringify(other);
  const keys = Object.keys(one);
  const isAlike = Array.isArray(one) === Array.isArray(other) && keys.length === Object.keys(other).length;
  return isAlike && keys.every((key) => Object.hasOwn(other, key) && isSame(one[key], other[key]));
}

/** The most that can be read of JSON that is still arriving. @param {string} text */
export function parsePartialJson(text) {
  /** @type {string[]} */
  const open = [];
  const closed = (/** @type {string} */ start) => start + open.toReversed().join("");
  let isInString = false;
  let wholeUntil = 0;
  for (let at = 0; at < text.length; at++) {
    const letter = text[at];
    if (letter === "\\") at++;
    else if (letter === '"') isInString = !isInString;
    else if (!isInString && "{[}],".includes(letter)) {
      if (letter === "{" || letter === "[") open.push(letter === "{" ? "}" : "]");
      else if (letter !== ",") open.pop();
      wholeUntil = letter === "," ? at : at + 1;
    }
  }
  return parseJson(closed(text + (isInString ? '"' : ""))) ?? parseJson(closed(text.slice(0, wholeUntil)));
}
