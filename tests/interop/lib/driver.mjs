// The protocol crate's side of a comparison, through its `differential` example.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const DEFAULT_PATH = fileURLToPath(new URL("../../../target/debug/examples/differential", import.meta.url));

/** Starts the example. Build it first: `cargo build -p runbus-protocol --example differential`. */
export async function startDriver() {
  const child = spawn(process.env.RUNBUS_DIFFERENTIAL ?? DEFAULT_PATH, { stdio: ["pipe", "pipe", "inherit"] });
  await once(child, "spawn");
  const answers = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  return {
    async ask(request) {
      child.stdin.write(`${JSON.stringify(request)}\n`);
      const { value, done } = await answers.next();
      if (done) throw new Error(`the driver exited at ${JSON.stringify(request)}`);
      return JSON.parse(value);
    },
    stop: () => child.stdin.end(),
  };
}
