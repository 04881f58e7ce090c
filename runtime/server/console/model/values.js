// Reading values that may be anything.

/** A message's text, whether it is in parts or not. @param {unknown} content @returns {string} */
export function textOf(content) {
  if (Array.isArray(content)) return content.map((part) => (typeof part?.text === "string" ? part.text : "")).join("");
  return typeof content === "string" ? content : "";
}

/** `url`, if it holds a picture that can do nothing but be shown. @param {unknown} url */
export const imageSource = (url) =>
  typeof url === "string" && /^data:image\/(png|jpeg|gif|webp|avif);base64,/.test(url) ? url : undefined;

/** The position of the last item for which `predicate` holds, or -1. It must hold for a prefix.
 * @template Item @param {Item[]} items @param {(item: Item) => boolean} predicate */
export function lastIndexWhere(items, predicate) {
  let low = 0;
  let high = items.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (predicate(items[middle])) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/** @template Key, Item @param {Map<Key, Item[]>} lists @param {Key} key */
export function getOrCreateList(lists, key) {
  const list = lists.get(key) ?? [];
  lists.set(key, list);
  return list;
}

/** An id that no other has. `crypto.randomUUID` exists only over HTTPS and on localhost. */
export const newId = () =>
  "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace(/x/g, () =>
    (crypto.getRandomValues(new Uint8Array(1))[0] % 16).toString(16),
  );
