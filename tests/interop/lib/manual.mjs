// The code blocks of the manual's pages.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

/** The one block on `docs/PAGE.md` that has this `label`, and `text` in it. */
export function snippet(page, label, text = "") {
  const markdown = readFileSync(new URL(`../../../docs/${page}.md`, import.meta.url), "utf8");
  const blocks = [...markdown.matchAll(/^```(\w+)\n(.*?)^```$/gms)];
  const found = blocks.filter((block) => block[1] === label && block[2].includes(text));
  assert.equal(found.length, 1, `${page}.md must have one ${label} block with "${text}"`);
  return found[0][2];
}

/** `code` with each key of `replacements` replaced by its value. Every key must be there. */
export function replaced(code, replacements) {
  for (const [written, actual] of Object.entries(replacements)) {
    assert.ok(code.includes(written), `${written} is not in:\n${code}`);
    code = code.replaceAll(written, actual);
  }
  return code;
}
