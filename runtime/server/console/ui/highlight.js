// Marking the words of a search in a text.
import { h } from "./dom.js";

/** A search finds the beginnings of words. Other scripts may have no spaces between them. */
const WITHIN_WORD = String.raw`[\p{sc=Latin}\p{sc=Greek}\p{sc=Cyrillic}\p{N}]`;

/** `text`, with each of the words in `search` marked. @param {string} text @param {string | null} [search] */
export function highlighted(text, search) {
  const words = search?.match(/[\p{L}\p{M}\p{N}]+/gu);
  if (!words) return text;
  const parts = text.split(new RegExp(`(?<!${WITHIN_WORD})(${words.join("|")})`, "iu"));
  return parts.map((part, index) => (index % 2 ? h("mark", "", part) : part));
}
