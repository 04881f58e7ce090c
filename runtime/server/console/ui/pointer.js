// Keeps a page that changes by itself from misdirecting or losing a click.

/** A button that has just come under the pointer takes no click for this long. */
const SETTLE_MS = 700;
/** A press that lasts longer than this is no click, and holds nothing up any more. */
const LONGEST_PRESS_MS = 1500;

/** @type {{x: number, y: number} | undefined} */
let pointer;
/** The action that the pointer was last seen over. @type {string | undefined} */
let aimedAt;
let press = Promise.resolve();

/**
 * Marks a button whose click must be meant for it: it takes no second click of a double click, and
 * none just after it has moved under the pointer.
 * @template {HTMLElement} Button @param {string} action What it does, and to what. @param {Button} button
 */
export function guarded(action, button) {
  button.dataset.action = action;
  return button;
}

/** Resolves once no button is being pressed. A click is lost if its button moves or is replaced meanwhile. */
export const released = () => press;

/** A function that has `draw` called at the next frame in which no button is being pressed.
 * @param {() => void} draw @param {AbortSignal} signal */
export function drawing(draw, signal) {
  let isDue = false;
  return async () => {
    if (isDue) return;
    isDue = true;
    await new Promise(requestAnimationFrame);
    await released();
    isDue = false;
    if (!signal.aborted) draw();
  };
}

/** @param {EventTarget | null | undefined} target @returns {HTMLElement | null} */
const guardedAt = (target) => (target instanceof Element ? target.closest("[data-action]") : null);

const underPointer = () => guardedAt(pointer && document.elementFromPoint(pointer.x, pointer.y));

function settleWhatHasMoved() {
  const button = document.querySelector("[data-action]") && underPointer();
  if (button && button.dataset.action !== aimedAt) {
    button.ariaDisabled = "true";
    setTimeout(() => (button.ariaDisabled = null), SETTLE_MS);
  }
  aimedAt = button?.dataset.action;
}

/** @param {PointerEvent} event */
function follow({ clientX, clientY, target }) {
  pointer = { x: clientX, y: clientY };
  aimedAt = guardedAt(target)?.dataset.action;
}

/** @param {PointerEvent} event */
function holdUpdates({ target }) {
  if (!(target instanceof Element && target.closest("a, button, summary"))) return;
  press = new Promise((resolve) => {
    setTimeout(resolve, LONGEST_PRESS_MS);
    for (const type of ["click", "pointercancel"]) addEventListener(type, () => resolve(), { once: true });
  });
}

/** @param {MouseEvent} event */
function dropStrayClick(event) {
  const button = guardedAt(event.target);
  if (!button || !(event.detail > 1 || (event.detail === 1 && button.ariaDisabled))) return;
  event.preventDefault();
  event.stopPropagation();
}

export function watchPointer() {
  const first = { capture: true };
  addEventListener("pointermove", follow, first);
  addEventListener("pointerdown", follow, first);
  addEventListener("pointerdown", holdUpdates, first);
  addEventListener("click", dropStrayClick, first);
  addEventListener("scroll", () => (aimedAt = underPointer()?.dataset.action), first);
  const changes = { subtree: true, childList: true, attributeFilter: ["hidden"] };
  new MutationObserver(settleWhatHasMoved).observe(document.body, changes);
}
