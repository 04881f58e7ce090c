// Checks the types of the manual's whole CopilotKit pages, with the packages and the settings of examples/copilotkit.
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { snippet } from "./lib/manual.mjs";

const pages = {
  "copilotkit.tsx": snippet("copilotkit", "tsx", "export const App"),
  "production.tsx": snippet("production", "tsx"),
};
const settings = { extends: "../../../tsconfig.json", files: Object.keys(pages), include: [] };

const cwd = new URL("../../examples/copilotkit/node_modules/.cache/manual/", import.meta.url);
mkdirSync(cwd, { recursive: true });
for (const [name, text] of Object.entries({ ...pages, "tsconfig.json": JSON.stringify(settings) })) {
  writeFileSync(new URL(name, cwd), text);
}
execFileSync("../../.bin/tsc", { cwd, stdio: "inherit" });
