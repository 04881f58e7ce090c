/** What `public/config.json` holds. It is read at run time, so one build serves any hub. */
export interface Config {
  agentUrl: string;
  /** Where your backend gives the signed-in user a JWT, as plain text. Null for a hub with `--no-auth`. */
  tokenUrl: string | null;
}

async function fetchText(url: string): Promise<string> {
  const response = await fetch(url, { cache: "no-store" });
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  return response.text();
}

const { agentUrl, tokenUrl }: Config = JSON.parse(await fetchText("config.json"));

export const currentJwt = tokenUrl ? () => fetchText(tokenUrl) : undefined;

/** The token is asked for before each request, so a JWT need last only a few minutes. */
export const hub = { url: agentUrl, token: currentJwt };
