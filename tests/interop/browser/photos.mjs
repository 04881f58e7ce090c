// Photos that a browser can draw, and that no two turns share.
import { createHash, randomBytes } from "node:crypto";
import { crc32, deflateSync } from "node:zlib";

function chunk(type, data) {
  const framed = Buffer.concat([Buffer.alloc(4), Buffer.from(type), data, Buffer.alloc(4)]);
  framed.writeUInt32BE(data.length);
  framed.writeUInt32BE(crc32(framed.subarray(4, -4)), framed.length - 4);
  return framed;
}

/** A square PNG of noise, of three bytes a pixel, as a file for Playwright. */
export function photo(name, side) {
  const header = Buffer.from([0, 0, 0, 0, 0, 0, 0, 0, 8, 2, 0, 0, 0]);
  header.writeUInt32BE(side, 0);
  header.writeUInt32BE(side, 4);
  const rows = Array.from({ length: side }, () => [Buffer.alloc(1), randomBytes(3 * side)]);
  const pixels = deflateSync(Buffer.concat(rows.flat()), { level: 0 });
  const signature = Buffer.from("89504e470d0a1a0a", "hex");
  const buffer = Buffer.concat([
    signature,
    chunk("IHDR", header),
    chunk("IDAT", pixels),
    chunk("IEND", Buffer.alloc(0)),
  ]);
  return { name, mimeType: "image/png", buffer };
}

/** Names a photo as the scripted models do. */
export const digestOf = (bytes) => `[${createHash("sha256").update(bytes).digest("hex").slice(0, 8)}]`;

/** The bytes behind an address that holds them or links to them. */
export const bytesAt = async (url) => Buffer.from(await (await fetch(url)).arrayBuffer());
