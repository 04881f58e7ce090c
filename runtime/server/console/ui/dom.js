// Making and updating elements.

/**
 * @typedef {Node | string | number | boolean | null | undefined | Children} Child
 * @typedef {{[index: number]: Child, length: number, flat: unknown}} Children
 * @typedef {string | number | boolean | undefined | ((event: any) => void) | Record<string, string | number>} Attribute
 */

/**
 * An element. `attributes` may be just its class. Children that are text stay text.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string | Record<string, Attribute>} [attributes] @param {...Child} children
 */
export function h(tag, attributes = "", ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(
    typeof attributes === "string" ? { class: attributes || undefined } : attributes,
  )) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (typeof value === "object")
      for (const [property, to] of Object.entries(value)) element.style.setProperty(property, String(to));
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children @returns {(Node | string)[]} */
function nodes(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return nodes(child);
    if (child instanceof Node) return child;
    return typeof child === "string" || typeof child === "number" ? String(child) : [];
  });
}

const FOCUSABLE = "a, button, input, select, textarea, summary, [tabindex]";

/** Makes `change`, and gives the focus back to the same place in `parent` if it was lost there.
 * @param {Element} parent @param {() => void} change */
function keepingFocus(parent, change) {
  const focused = /** @type {HTMLElement} */ (document.activeElement);
  const all = () => /** @type {HTMLElement[]} */ ([...parent.querySelectorAll(FOCUSABLE)]);
  const place = parent.contains(focused) ? all().indexOf(focused) : -1;
  change();
  if (place >= 0 && document.activeElement !== focused) {
    (focused.isConnected ? focused : (all()[place] ?? all().at(-1)))?.focus({ preventScroll: true });
  }
}

/** Replaces an element's children. @param {Element} parent @param {...Child} children */
export function fill(parent, ...children) {
  keepingFocus(parent, () => parent.replaceChildren(...nodes(children)));
}

/** Makes `child` all that `parent` holds, unless it is already. @param {Element} parent @param {Element} child */
export function showOnly(parent, child) {
  if (child.parentNode !== parent) parent.replaceChildren(child);
}

/** @type {WeakMap<Element, string>} */
const signatures = new WeakMap();

/**
 * Makes `parent` hold an element for each item. One whose signature is unchanged is left alone, so
 * that a live view keeps its selection, its open parts and what has been typed into it.
 * @template Item
 * @param {Element} parent @param {Item[]} items @param {(item: Item) => unknown} signatureOf @param {(item: Item) => Element} render
 */
export function fillList(parent, items, signatureOf, render) {
  const old = new Map([...parent.children].map((child) => [signatures.get(child), child]));
  const wanted = items.map((item) => {
    const signature = JSON.stringify(signatureOf(item)) ?? "";
    const element = old.get(signature) ?? render(item);
    old.delete(signature);
    signatures.set(element, signature);
    return element;
  });
  keepingFocus(parent, () => {
    const kept = new Set(wanted);
    for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
    let next = parent.firstElementChild;
    for (const element of wanted) {
      if (element === next) next = next.nextElementSibling;
      else parent.insertBefore(element, next);
    }
  });
}

/** Fills `parent` anew only if `signature` has changed.
 * @param {Element} parent @param {unknown} signature @param {() => Child} render */
export function fillIfChanged(parent, signature, render) {
  fillList(
    parent,
    [signature],
    (same) => same,
    () => h("div", "contents", render()),
  );
}

/** Hands the user a file. @param {string} name @param {Blob} contents */
export function download(name, contents) {
  const href = URL.createObjectURL(contents);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
