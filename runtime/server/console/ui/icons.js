// Line icons on a grid of 24.
import { h } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";

const PATHS = {
  again: "M20 12a8 8 0 1 1-3-6.2M20 4v5h-5",
  alert: "M12 4 3 20h18ZM12 10v4M12 17v.01",
  archive: "M3 5h18v4H3ZM5 9v10h14V9M10 13h4",
  ban: "M12 3a9 9 0 1 0 .01 0M5.6 5.6l12.8 12.8",
  braces: "M9 4C4 4 9 12 4 12c5 0 0 8 5 8M15 4c5 0 0 8 5 8-5 0 0 8-5 8",
  building: "M5 21V4h10v17M15 10h4v11M3 21h18M9 8h2M9 12h2M9 16h2",
  camera: "M3 8h4l2-3h6l2 3h4v11H3ZM12 10a3 3 0 1 0 .01 0",
  chart: "M5 20v-7M12 20V4M19 20V9",
  chat: "M4 5h16v11h-9l-4 4v-4H4Z",
  check: "m5 13 4 4L19 7",
  clip: "m20 11-8 8a5 5 0 0 1-7-7l8-8a3.5 3.5 0 0 1 5 5l-8 8a2 2 0 0 1-3-3l7-7",
  close: "m6 6 12 12M18 6 6 18",
  code: "m8 7-5 5 5 5M16 7l5 5-5 5",
  coins: "M5 6c0-4 14-4 14 0S5 10 5 6v12c0 4 14 4 14 0V6M5 12c0 4 14 4 14 0",
  copy: "M9 9h11v11H9ZM5 15H4V4h11v1",
  down: "m6 9 6 6 6-6",
  download: "M12 4v11m-5-5 5 5 5-5M5 20h14",
  edit: "m4 20 1-5L16 4l4 4L9 19ZM13 7l4 4",
  exit: "M10 4H5v16h5M10 12h10m-4-4 4 4-4 4",
  eye: "M2 12c5-9 15-9 20 0-5 9-15 9-20 0ZM12 9a3 3 0 1 0 .01 0",
  file: "M6 3h8l5 5v13H6ZM14 3v5h5",
  first: "M6 5v14M18 6l-6 6 6 6",
  fit: "M4 9V4h5M20 9V4h-5M4 15v5h5M20 15v5h-5",
  flask: "M9 4h6M10 4v6l-5 10h14l-5-10V4M8 15h8",
  folder: "M3 6h6l2 2h10v11H3Z",
  key: "M8 12a4 4 0 1 0 .01 0M11 13l9-9M16 8l3 3",
  keyboard: "M3 6h18v12H3ZM7 10h.01M12 10h.01M17 10h.01M8 14h8",
  lanes: "M4 6h8M9 12h11M6 18h8",
  last: "M18 5v14M6 6l6 6-6 6",
  layout: "M4 4h16v16H4ZM4 10h16M10 10v10",
  left: "m15 6-6 6 6 6",
  list: "M9 6h11M9 12h11M9 18h11M4 6h.01M4 12h.01M4 18h.01",
  minus: "M5 12h14",
  moon: "M20 14A8 8 0 1 1 10 4a7 7 0 0 0 10 10",
  pause: "M8 5v14M16 5v14",
  play: "M7 5v14l12-7Z",
  plug: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0ZM12 17v4",
  plus: "M5 12h14M12 5v14",
  pulse: "M3 12h4l3-7 4 14 3-7h4",
  right: "m9 6 6 6-6 6",
  search: "M11 4a7 7 0 1 0 .01 0M16 16l5 5",
  send: "M12 19V5m-6 6 6-6 6 6",
  shield: "m12 3 8 3v6c0 4-3 7-8 9-5-2-8-5-8-9V6ZM9 12l2 2 4-4",
  sliders: "M4 7h16M4 17h16M9 4v6M15 14v6",
  spark: "m12 3 2 7 7 2-7 2-2 7-2-7-7-2 7-2Z",
  stop: "M6 6h12v12H6Z",
  tool: "m13 3-8 11h6l-1 7 9-11h-7Z",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  tree: "M4 5h9M7 5v14h5M7 12h5M15 12h5M15 19h3",
  upload: "M12 15V4M7 9l5-5 5 5M5 20h14",
  user: "M12 4a4 4 0 1 0 .01 0M4 21c0-8 16-8 16 0",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  const path = document.createElementNS(SVG, "path");
  for (const [attribute, value] of Object.entries({ class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" })) {
    svg.setAttribute(attribute, value);
  }
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}

export const logo = () =>
  h("img", { class: "logo", src: new URL("../assets/logo.svg", import.meta.url).href, alt: "" });
