// The photos and files in a message: showing them, and reading those that a user attaches.
import { HUB } from "../app/api.js";
import { isObject } from "../model/json.js";
import { imageSource } from "../model/values.js";
import { download, h } from "./dom.js";
import { asText, bytes, clip } from "./format.js";
import { icon } from "./icons.js";
import { button } from "./parts.js";

const MAX_FILE_BYTES = 20 * 1024 * 1024;

/** @typedef {{type: string, source: {type: string, value: string, mimeType?: string}, metadata?: any}} Part */

/** The parts of a message's content that are not text. @param {unknown} content @returns {Part[]} */
export const mediaIn = (content) => (Array.isArray(content) ? content.filter((part) => isObject(part?.source)) : []);

/** A value that tells one part from another without reading all of it. @param {Part} part */
export const partSignature = ({ type, source: { value } }) => [type, value.length, value.slice(-200)];

/** @param {Part} part */
const nameOf = ({ type, source, metadata }) => clip(asText(metadata?.filename ?? source.mimeType ?? type), 80);

/** The file is saved, and never opened here. @param {Part} part */
function save({ type, source, metadata }) {
  const contents = Uint8Array.from(atob(source.value.replaceAll("-", "+").replaceAll("_", "/")), (byte) =>
    byte.charCodeAt(0),
  );
  const extension = source.mimeType?.match(/\/([a-z\d]{1,5})$/i)?.[1] ?? "bin";
  download(
    asText(metadata?.filename ?? `${type}.${extension}`),
    new Blob([contents], { type: "application/octet-stream" }),
  );
}

/** Only what is in the message, or at one of the hub's own links, is loaded. Any other URL is a link.
 * @param {Part} part */
export function attachment(part) {
  const { type, source } = part;
  const name = nameOf(part);
  const url = source.type === "url" && /^https?:/i.test(source.value) && URL.parse(source.value);
  const isOwnLink = url && url.href.startsWith(`${HUB}v1/values/`);
  const inline = source.type === "data" ? `data:${source.mimeType};base64,${source.value}` : source.value;
  const src = type === "image" && (isOwnLink ? url.href : imageSource(inline));
  if (src) return h("img", { src, alt: part.metadata?.filename ? name : "An attached picture" });
  if (url) {
    const link = { class: "button file", href: url.href, target: "_blank", rel: "noreferrer" };
    return h("a", link, icon("file"), h("span", "", isOwnLink ? name : `${name} at ${url.host}`));
  }
  if (source.type !== "data") return h("span", "tag", `${name} ${clip(source.value, 60)}`);
  return button(
    "download",
    h("span", "", `${name} · ${bytes(Math.floor(source.value.length * 0.75))}`),
    () => save(part),
    "file",
  );
}

/** @param {File} file @returns {Promise<Part>} */
export async function readAttachment(file) {
  if (file.size > MAX_FILE_BYTES) throw new Error(`the file ${file.name} is larger than ${bytes(MAX_FILE_BYTES)}`);
  const reader = new FileReader();
  await new Promise((resolve, reject) => {
    reader.onload = resolve;
    reader.onerror = () => reject(new Error(`the file ${file.name} cannot be read`));
    reader.readAsDataURL(file);
  });
  const mimeType = file.type || "application/octet-stream";
  return {
    type: ["image", "audio", "video"].find((kind) => mimeType.startsWith(`${kind}/`)) ?? "document",
    source: { type: "data", mimeType, value: String(reader.result).split(";base64,")[1] ?? "" },
    metadata: { filename: file.name },
  };
}
