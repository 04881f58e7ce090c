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
  if (place < 0 || document.activeElement === focused) return;
  const heir = focused.isConnected ? focused : (all()[place] ?? all().at(-1));
  // A key that was meant for one action must not reach another.
  const isOtherAction = heir?.dataset.action !== undefined && heir.dataset.action !== focused.dataset.action;
  (isOtherAction ? parent.closest("main") : heir)?.focus({ preventScroll: true });
}

/** Replaces an element's children. @param {Element} parent @param {...Child} children */
export function fill(parent, ...children) {
  keepingFocus(parent, () => parent.replaceChildren(...nodes(children)));
}

/** Makes `child` all that `parent` holds, unless it is already. @param {Element} parent @param {Element} child */
export function showOnly(parent, child) {
  if (child.parentNode !== parent) parent.replaceChildren(child);
}

/** Makes `wanted` the children of `parent`, and moves as few as it can. @param {Element} parent @param {Element[]} wanted */
function arrange(parent, wanted) {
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

/** @type {WeakMap<Element, {key: string, update?: (item: any) => void}>} */
const views = new WeakMap();

/**
 * Makes `parent` hold a view of each item. An item whose key was there before keeps its view, which is updated.
 * @template Item
 * @param {Element} parent @param {Item[]} items @param {(item: Item) => string} keyOf
 * @param {(item: Item) => {element: Element, update?: (item: Item) => void}} makeView
 */
export function fillKeyed(parent, items, keyOf, makeView) {
  const old = new Map([...parent.children].reverse().map((child) => [views.get(child)?.key, child]));
  const elementFor = (/** @type {Item} */ item) => {
    const key = keyOf(item);
    let element = old.get(key);
    old.delete(key);
    if (!element) {
      const view = makeView(item);
      element = view.element;
      views.set(element, { key, update: view.update });
    }
    views.get(element)?.update?.(item);
    return element;
  };
  arrange(parent, items.map(elementFor));
}

/**
 * Makes `parent` hold an element for each item. One whose signature is unchanged is left alone, so
 * that a live view keeps its selection, its open parts and what has been typed into it.
 * @template Item
 * @param {Element} parent @param {Item[]} items @param {(item: Item) => unknown} signatureOf @param {(item: Item) => Element} render
 */
export function fillList(parent, items, signatureOf, render) {
  const keyOf = (/** @type {Item} */ item) => JSON.stringify(signatureOf(item)) ?? "";
  fillKeyed(parent, items, keyOf, (item) => ({ element: render(item) }));
}

/** Fills `parent` anew only if the JSON of `signature` has changed.
 * @param {Element} parent @param {unknown} signature @param {() => Child} render */
export function fillIfChanged(parent, signature, render) {
  fillList(
    parent,
    [signature],
    (same) => same,
    () => h("div", "contents", render()),
  );
}

/** @type {WeakMap<Element, unknown>} */
const shownValues = new WeakMap();

/** Fills `parent` anew only if `value` is not the very one that it shows. That costs nothing for a large value.
 * @param {Element} parent @param {unknown} value @param {() => Child} render */
export function fillIfOther(parent, value, render) {
  if (shownValues.has(parent) && shownValues.get(parent) === value) return;
  shownValues.set(parent, value);
  fill(parent, render());
}

/** Runs `update`. If that takes long or fails, `element` is hidden, since it shows something else than was asked for.
 * @param {Element} element @param {() => Promise<void>} update */
export async function updating(element, update) {
  element.ariaBusy = "true";
  await update();
  element.ariaBusy = null;
}

/** Hands the user a file. @param {string} name @param {Blob} contents */
export function download(name, contents) {
  const href = URL.createObjectURL(contents);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
