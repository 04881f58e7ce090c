// Screenshots and DOM snapshots. Both come from someone else's page, and may be hostile.
/** @import { Entry } from "../model/outline.js" */
import { imageSource } from "../model/values.js";
import { h } from "./dom.js";

/** The frame's policy and its sandbox stop scripts and requests. These could still look names up, or nest a page. */
const REMOVED = "script, link, meta, base, iframe, frame, frameset, object, embed, template, noscript";

/** @param {Entry} capture */
export function screenshot({ event }) {
  const src = imageSource(event.value.dataUrl);
  return src
    ? h("img", { class: "capture", src, alt: "A screenshot of the page" })
    : h("p", "faint", "This screenshot is not a picture.");
}

/** @param {unknown} value @param {number} usual */
const dimension = (value, usual) => (typeof value === "number" && value >= 100 && value <= 10_000 ? value : usual);

/** A frame that shows one DOM snapshot after another, scaled to fit. @param {AbortSignal} signal */
export function domFrame(signal) {
  const frame = h("iframe", { title: "A DOM snapshot of the page", sandbox: "allow-same-origin", inert: true });
  const element = h("div", "capture dom", frame);
  /** @type {Record<string, unknown>} */
  let snapshot = {};

  function fit() {
    const width = dimension(snapshot.width, 1280);
    const height = dimension(snapshot.height, 800);
    const scale = Math.min(1, element.clientWidth / width);
    Object.assign(frame.style, { width: `${width}px`, height: `${height}px`, scale: String(scale) });
    Object.assign(element.style, { maxWidth: `${width}px`, aspectRatio: `${width} / ${height}` });
  }
  function write() {
    const inner = /** @type {typeof window | null} */ (frame.contentWindow);
    if (inner?.location.href !== frame.src || typeof snapshot.html !== "string") return;
    // The frame's own parser, so that the frame's policy applies. Named elements can hide a document's methods.
    const parsed = new inner.DOMParser().parseFromString(snapshot.html, "text/html");
    const root = Document.prototype.querySelector.call(parsed, "html");
    for (const unwanted of root?.querySelectorAll(REMOVED) ?? []) unwanted.remove();
    Document.prototype.replaceChildren.call(inner.document);
    if (root) inner.document.append(root);
  }
  frame.addEventListener("load", write);
  frame.src = new URL("../assets/snapshot.html", import.meta.url).href;
  const observer = new ResizeObserver(fit);
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());

  return {
    element,
    show(/** @type {Entry} */ { event }) {
      if (snapshot === event.value) return;
      snapshot = event.value;
      fit();
      write();
    },
  };
}
