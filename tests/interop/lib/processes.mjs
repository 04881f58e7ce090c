// The hub and the Python agents as child processes, each on a free loopback port.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

export const TOKEN = "the-operators-token-0123456789abcdef";

/** For a test's options. It is only ever reached by a failure. */
export const DEADLINE = { timeout: 120_000 };

// A signal's default action would skip the exit handlers, and leave the children running.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));

/** The path of the program that `variable` names. */
export function programIn(variable) {
  assert.ok(process.env[variable], `set ${variable} to the program's path, or use tests/interop/run`);
  return process.env[variable];
}

/** Starts `program`, and waits until it says where it listens. */
export async function launch(program, args, { env, cwd = new URL("..", import.meta.url) } = {}) {
  const child = spawn(program, args, { cwd, env: { ...process.env, ...env } });
  const closed = once(child, "close");
  const end = () => child.kill("SIGKILL");
  process.once("exit", end);
  let output = "";
  const url = await new Promise((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.setEncoding("utf8").on("data", (text) => {
        output += text;
        const listening = /(?:listening|Uvicorn running) on (http:\S+)\s/.exec(output);
        if (listening) resolve(listening[1]);
      });
    }
    closed.then(() => reject(new Error(`${program} exited before it listened:\n${output}`)), reject);
  });
  /** Gives the exit status. */
  async function endWith(signal) {
    child.kill(signal);
    const [status] = await closed;
    process.off("exit", end);
    return status;
  }
  return { url, kill: () => endWith("SIGKILL"), terminate: () => endWith("SIGTERM"), banner: output, output: () => output };
}

/** Launches the program that `variable` names. */
export const start = (variable, args, env) => launch(programIn(variable), args, { env });

/** Requests to the hub at `url`, as its operator. */
export function requestsTo(url) {
  const request = (path, { token = TOKEN, method, headers, body, signal } = {}) =>
    fetch(url + path, {
      method,
      signal,
      body: JSON.stringify(body),
      headers: { Authorization: `Bearer ${token}`, ...headers },
    });

  return {
    url,
    request,
    async json(path, options) {
      const response = await request(path, options);
      assert.ok(response.ok, `${path} answered ${response.status}`);
      return response.json();
    },
  };
}

/** Starts `$RUNBUS serve` with `args`, a config file that holds `config`, and a new data directory. */
export async function startHub({ args = [], config = "", env }) {
  const directory = await mkdtemp(join(tmpdir(), "runbus-interop-"));
  const file = join(directory, "runbus.toml");
  await writeFile(file, config);
  const serve = ["serve", "--config", file, "--data-dir", join(directory, "data")];
  const boot = (address) => start("RUNBUS", [...serve, "--listen", address, ...args], { RUNBUS_TOKEN: TOKEN, ...env });
  let running = await boot("127.0.0.1:0");
  const { url } = running;

  return {
    ...requestsTo(url),
    banner: running.banner,
    output: () => running.output(),
    terminate: () => running.terminate(),
    /** The hub stays down until `meanwhile` is done. */
    async crashAndRestart(meanwhile) {
      await running.kill();
      try {
        await meanwhile?.();
      } finally {
        running = await boot(new URL(url).host);
      }
    },
    async stop() {
      await running.kill();
      await rm(directory, { recursive: true });
    },
  };
}

/** Starts `agents/` with `$PYTHON`, which needs the packages of `requirements.txt`. */
export async function startAgents() {
  const { url, kill } = await start("PYTHON", ["-m", "agents"], { LANGSMITH_TRACING: "false" });
  return {
    url,
    stop: kill,
    /** A `[agents.NAME]` table for one of the frameworks. */
    table: (name, framework = name) => `[agents.${name}]\nkind = "upstream"\nurl = "${url}/${framework}"\n`,
    /** A prompt whose answer stops after `Before the gate.` until `open` is called. */
    gate() {
      const name = randomUUID();
      const post = async (verb) => assert.ok((await fetch(`${url}/gates/${name}/${verb}`, { method: "POST" })).ok);
      const [reached, open, abandoned] = ["reached", "open", "abandoned"].map((verb) => () => post(verb));
      return { name, prompt: `wait ${name}`, reached, open, abandoned };
    },
    /** What the model was given when it last replied to `prompt`, a line for each message. */
    input: async (prompt) => (await fetch(`${url}/inputs?${new URLSearchParams({ prompt })}`)).json(),
    /** How often the tool `deploy` has run for `target`. */
    async deployments(target) {
      return (await (await fetch(`${url}/deployed`)).json()).filter((deployed) => deployed === target).length;
    },
  };
}
