// The agent and the hub of docs/production.md, set up with that page's own files and commands. Only addresses are changed.
import { execFile } from "node:child_process";
import { mkdir, mkdtemp, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { promisify } from "node:util";
import { startIdentityProvider } from "./identity.mjs";
import { replaced, snippet } from "./manual.mjs";
import { startOpenAi } from "./openai.mjs";
import { TOKEN, launch, programIn, requestsTo } from "./processes.mjs";

const CONFIG = snippet("production", "toml");

/** The text that the config has under `key`. */
const setting = (key) => new RegExp(`^${key} = "(.*?)"`, "m").exec(CONFIG)[1];
/** The one line of the page's commands that has `text`. */
const command = (text) => snippet("production", "sh", text).split("\n").find((line) => line.includes(text));

/** `collectorUrl` gets the spans, and `origin` is that of the page. */
export async function deploy({ collectorUrl, origin }) {
  const cwd = await mkdtemp(join(tmpdir(), "runbus-production-"));
  await mkdir(join(cwd, "bin"));
  await symlink(programIn("RUNBUS"), join(cwd, "bin/runbus"));
  const model = await startOpenAi();
  const provider = await startIdentityProvider({ issuer: setting("issuer"), audience: setting("audience") });
  const PATH = [join(cwd, "bin"), dirname(programIn("PYTHON")), process.env.PATH].join(delimiter);
  const env = { ...process.env, ...model.env, PATH, RUNBUS_TOKEN: TOKEN, RUNBUS_LISTEN: "127.0.0.1:0" };
  const shell = async (script) => (await promisify(execFile)("sh", ["-ec", script], { cwd, env })).stdout;
  const serve = (line) => launch("sh", ["-c", `exec env ${line}`], { cwd, env });

  let agent, hub;
  async function boot() {
    agent = await serve(replaced(command("uvicorn agent"), { 8000: "0" }));
    const addresses = { [setting("url")]: agent.url, [setting("jwks_url")]: provider.url, "https://app.example.com": origin };
    await writeFile(join(cwd, "runbus.toml"), replaced(CONFIG, addresses));
    hub = await serve(replaced(command("runbus serve"), { "http://127.0.0.1:4318": collectorUrl }));
    env.RUNBUS_LISTEN = new URL(hub.url).host;
  }
  await writeFile(join(cwd, "agent.py"), snippet("production", "python"));
  await shell(command("mkdir -p data"));
  await boot();

  return {
    hub: requestsTo(hub.url),
    jwtFor: provider.jwtFor,
    /** Runs the page's block of commands that has `text`, and gives its output. */
    execute: (text) => shell(snippet("production", "sh", text).replace("127.0.0.1:8401", env.RUNBUS_LISTEN)),
    /** Stops the hub and the agent with SIGTERM, and starts them again once `meanwhile` is done. */
    async restart(meanwhile) {
      await hub.terminate();
      await agent.terminate();
      await meanwhile();
      await boot();
    },
    async stop() {
      await Promise.all([hub.kill(), agent.kill(), model.stop(), provider.stop()]);
      await rm(cwd, { recursive: true });
    },
  };
}
