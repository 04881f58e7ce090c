// A bar chart over time, read by pointer or by arrow keys.
import { fill, h } from "./dom.js";
import { compact } from "./format.js";

/**
 * @typedef {object} Series
 * @property {number[][]} bars Each bar's parts, from the bottom.
 * @property {string[]} times When each bar begins.
 * @property {string} figure The chart in one number.
 * @property {string} note What that number is.
 * @property {[string, string][]} [readings] A figure and a note for each bar, if its parts do not say it all.
 * @property {string} [end] When the last bar ends, if that is not now.
 */

/** The least of 1, 2 or 5 times a power of ten that is no smaller. @param {number} value */
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((factor) => factor * power >= value) ?? 10);
}

/** @param {string} title @param {string} tone @param {number} least The lowest top that its scale has. @param {string[]} partNames */
export function chart(title, tone, least, partNames = [""]) {
  /** @type {Series} */
  let series = { bars: [], times: [], figure: "", note: "" };
  let picked = -1;
  const reading = h("p", { class: "reading", "aria-live": "off" });
  const axis = h("div", "axis");
  /** @type {HTMLElement} */
  const bars = h("div", {
    class: "bars",
    role: "img",
    tabindex: "0",
    onpointermove: ({ clientX }) =>
      pick(Math.floor(((clientX - bars.getBoundingClientRect().left) / bars.clientWidth) * series.bars.length)),
    onpointerleave: () => pick(-1),
    onblur: () => pick(-1),
    onkeydown: ({ key }) => {
      const last = series.bars.length - 1;
      const step = Number(key === "ArrowRight") - Number(key === "ArrowLeft");
      if (step) pick(picked < 0 ? last : Math.max(0, Math.min(last, picked + step)));
    },
  });

  function pick(/** @type {number} */ index) {
    picked = index;
    for (const [at, bar] of [...bars.children].entries()) bar.classList.toggle("picked", at === index);
    const figure = series.bars[index]?.map((part, at) => `${compact(part)} ${partNames[at]}`.trim()).join(", ");
    const [value, note] =
      series.readings?.[index] ?? (figure ? [figure, `at ${series.times[index]}`] : [series.figure, series.note]);
    fill(reading, h("strong", "", value), h("span", "", note));
    bars.ariaLabel = `${title}: ${value} ${note}`;
  }

  return {
    element: h(
      "section",
      { class: `panel chart ${tone}`, "aria-label": title },
      h("h2", "", title),
      reading,
      bars,
      axis,
    ),
    /** @param {Series} next */
    show(next) {
      series = next;
      const top = roundUp(Math.max(least, ...next.bars.map((parts) => parts.reduce((sum, part) => sum + part))));
      const part = (/** @type {number} */ value) =>
        value > 0 && h("i", { style: { height: `${(100 * value) / top}%` } });
      bars.dataset.top = compact(top);
      fill(
        bars,
        next.bars.map((parts) => h("span", "", parts.map(part))),
      );
      fill(
        axis,
        [...new Set([next.times[0], next.times[next.times.length >> 1], next.end ?? "now"])].map((time) =>
          h("span", "", time),
        ),
      );
      pick(picked);
    },
  };
}
