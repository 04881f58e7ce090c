// The `turns` workload's server on CopilotKit's runtime, with its default runner.
//
// Usage: node copilotkit.mjs PORT UPSTREAM_URL

import { createServer } from "node:http";

import { HttpAgent } from "@ag-ui/client";
import { CopilotRuntime } from "@copilotkit/runtime/v2";
import { createCopilotNodeListener } from "@copilotkit/runtime/v2/node";

const [port, url] = process.argv.slice(2);
const runtime = new CopilotRuntime({ agents: { default: new HttpAgent({ url }) } });
const listener = createCopilotNodeListener({ runtime, basePath: "/copilotkit" });
createServer({ keepAliveTimeout: 0 }, listener).listen(Number(port), "127.0.0.1");
