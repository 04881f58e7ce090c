// Days as the usage ledger counts them: dates in UTC, written as 2030-01-31.

const DAY_MS = 86_400_000;

/** @typedef {{from: string, to: string}} Period Both days are part of it. */

/** @param {number} time */
export const dayOf = (time) => new Date(time).toISOString().slice(0, 10);

/** @param {string} day @param {number} days */
export const addDays = (day, days) => dayOf(Date.parse(day) + days * DAY_MS);

/** @param {string} from @param {string} to */
export const daysBetween = (from, to) => (Date.parse(to) - Date.parse(from)) / DAY_MS;

/** A year that is only half typed is not taken. @param {string | null} text @returns {text is string} */
export const isDay = (text) =>
  text !== null && /^2\d{3}-\d\d-\d\d$/.test(text) && !Number.isNaN(Date.parse(text)) && addDays(text, 0) === text;

/** @param {string} day */
const firstOfMonth = (day) => `${day.slice(0, 8)}01`;

/** The period of a name: a number of days up to `today`, `month` or `last-month`.
 * @param {string} name @param {string} today @returns {Period} */
export function namedPeriod(name, today) {
  if (name === "month") return { from: firstOfMonth(today), to: today };
  if (name !== "last-month") return { from: addDays(today, 1 - Number(name)), to: today };
  const to = addDays(firstOfMonth(today), -1);
  return { from: firstOfMonth(to), to };
}

/** Cuts a period into at most `most` parts of equally many days, of which the last may be shorter.
 * @param {Period} period @param {number} most @returns {Period[]} */
export function divide({ from, to }, most) {
  const days = daysBetween(from, to) + 1;
  const step = Math.ceil(days / most);
  return Array.from({ length: Math.ceil(days / step) }, (_, index) => ({
    from: addDays(from, index * step),
    to: addDays(from, Math.min(days, (index + 1) * step) - 1),
  }));
}
