// Rotel, which prints each span that it has decoded, with its links and its resource.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { programIn } from "../lib/processes.mjs";
import { freePort } from "../lib/servers.mjs";
import { eventually } from "../lib/waiting.mjs";

const PRINT_PATH = "import importlib.resources as r; print(r.files('rotel') / 'rotel-agent', end='')";

export async function startRotel() {
  const address = `127.0.0.1:${await freePort()}`;
  const program = execFileSync(programIn("PYTHON"), ["-c", PRINT_PATH], { encoding: "utf8" });
  const listening = ["--otlp-http-endpoint", address, "--otlp-grpc-endpoint", "127.0.0.1:0"];
  const printing = ["--exporter", "blackhole", "--debug-log", "traces", "--debug-log-verbosity", "detailed"];
  const child = spawn(program, ["start", ...listening, ...printing], { stdio: ["ignore", "pipe", "inherit"] });
  const stop = () => child.kill("SIGKILL");
  process.once("exit", stop);
  await once(child, "spawn");
  let output = "";
  child.stdout.setEncoding("utf8").on("data", (text) => (output += text));
  await eventually(() => fetch(`http://${address}`));

  return {
    url: `http://${address}`,
    output: () => output,
    /** What it has printed of each span of a trace. */
    spansOf: (traceId) => output.split(/^Span #\d+\n/m).filter((span) => span.startsWith(`    Trace ID       : ${traceId}`)),
    stop,
  };
}
