/** What `public/config.json` holds. It is read at run time, so one build serves any hub. */
export interface Config {
  runtimeUrl: string;
  agentId: string;
  /** Where your backend gives the signed-in user a JWT, as plain text. Null for a hub with `--no-auth`. */
  tokenUrl: string | null;
  /** Whether to send every call as a POST to `runtimeUrl` itself. */
  singleRoute: boolean;
  /** Whether the page follows its thread with `@runbus/browser`. */
  live: boolean;
  /** The agent's tool that needs approval, if the page is to ask with `useHumanInTheLoop`. */
  approvalTool: string | null;
  /** How many of the newest messages each run sends. Null for all. */
  sentMessages: number | null;
}

async function get(url: string): Promise<Response> {
  const response = await fetch(url, { cache: "no-store" });
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  return response;
}

export const config: Config = await (await get("config.json")).json();

const REUSE_MILLISECONDS = 60_000;
let held: { jwt: string; until: number } | undefined;

async function jwtFrom(url: string): Promise<string> {
  if (!held || held.until < Date.now()) {
    const jwt = await (await get(url)).text();
    held = { jwt: jwt.trim(), until: Date.now() + REUSE_MILLISECONDS };
  }
  return held.jwt;
}

const { tokenUrl } = config;
export const currentJwt = tokenUrl ? () => jwtFrom(tokenUrl) : undefined;

/** CopilotKit calls this before each request, so a JWT need last only a few minutes. */
export async function headers(): Promise<Record<string, string>> {
  return currentJwt ? { Authorization: `Bearer ${await currentJwt()}` } : {};
}
