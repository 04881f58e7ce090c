// Copies the page as a picture or as HTML. A copy loads nothing, and holds nothing that the user typed.
import { type CaptureResult, snapdom } from "@zumer/snapdom";
import purify from "dompurify";

/** These elements are left out of a copy, and leave a gap of their size. */
const HIDDEN = "[data-runbus-private], iframe, object, embed, audio, video";
const UNSEEN = "head, script, link, meta, noscript, template, input[type=hidden i]";
const TYPED_INTO =
  "textarea, input:not([type=button i], [type=submit i], [type=reset i], [type=checkbox i], [type=radio i])";
const EDITABLE = "[contenteditable]:not([contenteditable=false i])";
const MASK = "••••••";

/** The HTML attributes that affect looks or describe. The others may hold links, tokens and the app's data. */
const KEPT_ATTRIBUTES =
  /^(style|class|id|role|aria-label|type|placeholder|checked|selected|disabled|open|alt|colspan|rowspan|start|dir|lang|min|max)$/;

const REMOTE_URL = /url\((?!\s*["']?(?:data:|#))(?:"[^"]*"|[^)])*\)/gi;
const POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; font-src data:";

/** The part of the page that is in view, with its styles, images and fonts inlined. It lets the page run meanwhile. */
export function copyPage(): Promise<CaptureResult> {
  return snapdom(document.documentElement, {
    clip: "viewport",
    dpr: 1,
    fast: false,
    exclude: HIDDEN,
    filter: (element) => !element.matches(UNSEEN),
    filterMode: "remove",
    plugins: [{ name: "runbus", afterClone: ({ clone }) => void (clone && prepareClone(clone)) }],
  });
}

function prepareClone(root: HTMLElement | SVGElement): void {
  root.querySelectorAll("*").forEach(mask);
  // The library takes away the margin above the body, as it would above a part of a page.
  root.style.display = "flow-root";
  const style = root.querySelector("body")?.style;
  if (style?.marginTop === "0px") style.marginTop = `${document.body.getBoundingClientRect().top + scrollY}px`;
}

/** The colour behind the whole page, which browsers take from the root or else from the body. */
function backdrop(): string {
  const colours = [document.documentElement, document.body].map((element) => getComputedStyle(element).backgroundColor);
  return colours.find((colour) => colour !== "rgba(0, 0, 0, 0)") ?? "white";
}

function mask(element: Element): void {
  if (element instanceof HTMLTextAreaElement) element.textContent = element.value && MASK;
  else if (element.matches(TYPED_INTO) && element.getAttribute("value")) element.setAttribute("value", MASK);
  else if (element.matches(EDITABLE) && element.textContent) element.textContent = MASK;
}

export async function toJpeg(copy: CaptureResult): Promise<string> {
  return (await copy.toCanvas({ backgroundColor: backdrop() })).toDataURL("image/jpeg", 0.7);
}

/** A whole document, with no script, that loads nothing. */
export function toHtml(copy: CaptureResult): string {
  const svg = new DOMParser().parseFromString(
    decodeURIComponent(copy.url.slice(copy.url.indexOf(",") + 1)),
    "image/svg+xml",
  );
  const frame = svg.querySelector("foreignObject");
  if (!frame) throw new Error("its copy is not well-formed");
  const sheets = [...svg.querySelectorAll("style")];
  const rules = sheets.map((sheet) => sheet.textContent).join("\n");
  for (const sheet of sheets) sheet.remove();
  // A document can have only one `html` and one `body`, and these lie inside the wrappers that position them.
  for (const element of frame.querySelectorAll("html, body")) element.replaceWith(asDiv(element));

  const page = document.implementation.createHTMLDocument();
  page.body.append(...frame.childNodes);
  const { x, y, width, height } = frame;
  const box = `left:${x.baseVal.value}px;top:${y.baseVal.value}px;width:${width.baseVal.value}px;height:${height.baseVal.value}px`;
  return `<!doctype html><html style="overflow:hidden;background:${backdrop()}"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${POLICY}">
<style>${rules.replace(REMOTE_URL, "none").replaceAll("<", "\\3c ")}</style></head>
<body style="position:absolute;margin:0;transform:scale(1);${box}">${sanitized(page.body.innerHTML)}</body></html>`;
}

function asDiv(element: Element): Element {
  const div = element.ownerDocument.createElementNS(element.namespaceURI, "div");
  for (const name of ["class", "style"]) div.setAttribute(name, element.getAttribute(name) ?? "");
  div.append(...element.childNodes);
  return div;
}

function sanitized(html: string): string {
  // A separate instance keeps this hook apart from any that the app has added.
  const purifier = purify(window);
  purifier.addHook("uponSanitizeAttribute", (element, attribute) => {
    attribute.keepAttr = isKept(element, attribute.attrName, attribute.attrValue);
    attribute.attrValue = attribute.attrValue.replace(REMOTE_URL, "none");
  });
  // The copy has the contents of shadow roots inside their hosts, whose styles lay them out.
  return purifier.sanitize(html, { CUSTOM_ELEMENT_HANDLING: { tagNameCheck: /./ }, ADD_TAGS: ["use"] });
}

function isKept(element: Element, name: string, value: string): boolean {
  if (/^(src|href|xlink:href)$/.test(name))
    return value.startsWith(name === "src" ? "data:" : "#") && element.localName !== "a";
  // Beside test ids, these are what the library's style rules select by.
  if (name.startsWith("data-")) return /^data-(testid|sdi?|sd-ph|sd-slotted|snapdom-has-\w+)$/.test(name);
  if (name === "value")
    return element.matches("input, progress, meter") && !element.matches("[type=checkbox i], [type=radio i]");
  return element instanceof SVGElement || KEPT_ATTRIBUTES.test(name);
}
