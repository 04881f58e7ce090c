// A list of any length, of which only the rows in view exist.
/** @import { Child } from "./dom.js" */
import { h } from "./dom.js";

/** Browsers cannot make an element much taller. Past it, the scrollbar stands for more than it moves. */
const MAX_HEIGHT = 8_000_000;

let lists = 0;

/** @template Item */
export class VirtualList {
  /** @type {Item[]} */
  items = [];
  selected = -1;
  #id = `list-${++lists}`;
  #rows = h("div", "rows");
  #spacer = h("div", "", this.#rows);
  #isDue = false;
  #isRevealing = false;
  #options;

  /**
   * @param {{label: string, rowHeight: number, row: (item: Item) => Child, onSelect: (item: Item) => void,
   *   signal: AbortSignal}} options
   */
  constructor(options) {
    this.#options = options;
    this.element = h(
      "div",
      {
        class: "list",
        role: "listbox",
        tabindex: "0",
        "aria-label": options.label,
        "data-row": true,
        style: { "--row": `${options.rowHeight}px` },
        onscroll: () => this.#draw(),
        onkeydown: (event) => this.#takeKey(event),
        // Rows are replaced while a run is live, so a press and its release may meet different ones.
        onpointerdown: ({ target }) => this.#choose(Number(target.closest("[role=option]")?.ariaPosInSet) - 1),
      },
      this.#spacer,
    );
    const observer = new ResizeObserver(() => this.#draw());
    observer.observe(this.element);
    options.signal.addEventListener("abort", () => observer.disconnect());
  }

  /** With `follows`, a list that is scrolled to its end stays there. @param {Item[]} items @param {boolean} [follows] */
  setItems(items, follows = false) {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    this.items = items;
    this.#spacer.style.height = `${Math.min(MAX_HEIGHT, items.length * this.#options.rowHeight)}px`;
    if (follows && scrollHeight - scrollTop - clientHeight < 2) this.element.scrollTop = MAX_HEIGHT;
    this.#drawSoon();
  }

  /** Marks a row, and scrolls to it if it was not marked already. @param {number} index @param {boolean} [scrolls] */
  select(index, scrolls = true) {
    this.#isRevealing ||= scrolls && index !== this.selected && index >= 0;
    this.selected = index;
    this.#drawSoon();
  }

  /** @param {number} index */
  #choose(index) {
    if (!(index in this.items)) return;
    this.select(index);
    this.#options.onSelect(this.items[index]);
  }

  /** @param {KeyboardEvent} event */
  #takeKey(event) {
    const page = Math.floor(this.element.clientHeight / this.#options.rowHeight);
    const steps = {
      ArrowDown: 1,
      j: 1,
      ArrowUp: -1,
      k: -1,
      PageDown: page,
      PageUp: -page,
      End: Infinity,
      Home: -Infinity,
    };
    const step = new Map(Object.entries(steps)).get(event.key);
    if (!step || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    this.#choose(Math.max(0, Math.min(this.items.length - 1, this.selected + step)));
  }

  #drawSoon() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      this.#draw();
    });
  }

  #draw() {
    const { element, items } = this;
    const { rowHeight, row } = this.#options;
    const view = element.clientHeight;
    const total = items.length * rowHeight;
    const scale = total > MAX_HEIGHT ? (total - view) / (MAX_HEIGHT - view) : 1;
    if (this.#isRevealing && view) {
      const top = this.selected * rowHeight;
      const offset = element.scrollTop * scale;
      const isFar = top < offset - rowHeight || top > offset + view;
      const nearest = Math.min(top, Math.max(offset, top + rowHeight - view));
      element.scrollTop = (isFar ? top - view / 2 : nearest) / scale;
      this.#isRevealing = false;
    }
    const offset = element.scrollTop * scale;
    const first = Math.floor(offset / rowHeight);
    const option = (/** @type {Item} */ item, /** @type {number} */ index) =>
      h(
        "div",
        {
          id: `${this.#id}-${index}`,
          role: "option",
          "aria-selected": String(index === this.selected),
          "aria-posinset": index + 1,
          "aria-setsize": items.length,
        },
        row(item),
      );
    const shown = items.slice(first, Math.ceil((offset + view) / rowHeight));
    this.#rows.replaceChildren(...shown.map((item, index) => option(item, first + index)));
    this.#rows.style.height = `${Math.min(view, total)}px`;
    this.#rows.style.setProperty("--shift", `${first * rowHeight - offset}px`);
    const isSelectedShown = this.selected >= first && this.selected < first + shown.length;
    element.setAttribute("aria-activedescendant", isSelectedShown ? `${this.#id}-${this.selected}` : "");
  }
}
