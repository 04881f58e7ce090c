// The page's address names its thread, so that a reload or a second tab opens the same one. It also marks whose thread
// that is: the hub would answer 404 to anyone else, such as the next person who signs in on this browser.
import { currentJwt } from "./config";

/** Stands for the JWT's user, and keeps their id out of the address. */
async function markOf(jwt: string): Promise<string> {
  const { sub } = JSON.parse(atob(jwt.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")));
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(sub));
  return new DataView(digest).getBigUint64(0).toString(36);
}

// If the JWT cannot be had, the page says so at its first request to the hub.
const user = await currentJwt?.().then(markOf).catch(() => undefined);

export function addressOf(thread: string): string {
  return `?${new URLSearchParams(user ? { thread, user } : { thread })}`;
}

/** The thread that the address names. If it names none, or another user's, it is given a new one. */
export function threadInAddress(): string {
  const query = new URLSearchParams(location.search);
  const [named, owner] = [query.get("thread"), query.get("user")];
  const isAnothers = user && owner && owner !== user;
  if (named && !isAnothers) return named;
  const created = crypto.randomUUID();
  history.replaceState(null, "", addressOf(created));
  return created;
}
