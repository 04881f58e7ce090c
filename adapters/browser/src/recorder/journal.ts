// Runs as the browser keeps them.
//
// IndexedDB holds each run's head, and its events in chunks. A page that is leaving cannot wait for
// IndexedDB, so it puts what is still unwritten into localStorage, as a *note*. Reading lays the
// notes over the database.
import { type DBSchema, type IDBPDatabase, openDB } from "idb";
import { isFinal, Run, type RunHead } from "./run.js";

interface Chunk {
  id: string;
  offset: number;
  events: string[];
}

type Place = [threadId: string, startedAt: number];

interface Schema extends DBSchema {
  /** Only a run that is not final has a `place`, so the index lists the work that is left. */
  heads: { key: string; value: RunHead & { place?: Place }; indexes: { place: Place } };
  chunks: { key: [string, number]; value: Chunk };
}

interface Note {
  head: RunHead;
  chunk: Chunk;
}

const chunksOf = (id: string): IDBKeyRange => IDBKeyRange.bound([id, 0], [id, Infinity]);

function unwritten({ head, events, stored }: Run): Note {
  const offset = stored?.length ?? 0;
  return { head, chunk: { id: head.id, offset, events: events.slice(offset) } };
}

export class Journal {
  readonly #name: string;
  readonly #onFailure: (cause: unknown) => void;
  #opening: Promise<IDBPDatabase<Schema>> | undefined;

  /** Reads tell `onFailure` of a store that fails, and go on without it. Writes throw. */
  constructor(account: string, onFailure: (cause: unknown) => void) {
    this.#name = `runbus-recorder/${encodeURIComponent(account)}/`;
    this.#onFailure = onFailure;
  }

  /** Writes what is new of `run`, all or nothing. */
  async save(run: Run): Promise<void> {
    const database = await this.#database();
    const { head, chunk } = unwritten(run);
    const { done, ...stores } = writing(database);
    const write = async (): Promise<void> => {
      // Another tab has deleted it, and its later events alone would be of no use.
      if (run.stored && !(await stores.heads.getKey(head.id))) run.isDiscarded = true;
      if (run.isDiscarded) return;
      if (chunk.events.length > 0) await stores.chunks.put(chunk);
      await stores.heads.put({ ...head, place: isFinal(head) ? undefined : [head.threadId, head.startedAt] });
    };
    await Promise.all([write(), done]);
    run.stored = head;
    const note = this.#note(this.#name + head.id);
    if (note && note.head.version <= head.version) this.forgetNote(head.id);
  }

  /** Like `save`, but done when it returns. localStorage takes about 5 MB. */
  leaveNote(run: Run): void {
    localStorage.setItem(this.#name + run.head.id, JSON.stringify(unwritten(run)));
  }

  forgetNote(id: string): void {
    if (this.#note(this.#name + id)) localStorage.removeItem(this.#name + id);
  }

  isNote(key: string): boolean {
    return key.startsWith(this.#name);
  }

  /** The heads of all runs, oldest first. */
  heads(): Promise<RunHead[]> {
    return this.#withNotes((database) => database.getAll("heads"));
  }

  /** The heads of the runs that are not final or have a note, oldest first. */
  unfinished(): Promise<RunHead[]> {
    return this.#withNotes((database) => database.getAllFromIndex("heads", "place"));
  }

  /** Those of them that began before a run on its thread. */
  async unfinishedBefore({ threadId, startedAt }: RunHead): Promise<RunHead[]> {
    const range = IDBKeyRange.bound([threadId, 0], [threadId, startedAt]);
    const heads = await this.#withNotes((database) => database.getAllFromIndex("heads", "place", range));
    return heads.filter((head) => head.threadId === threadId && head.startedAt < startedAt);
  }

  async load(id: string): Promise<Run | undefined> {
    const note = this.#note(this.#name + id);
    const [stored, chunks = []] =
      (await this.#read((database) => {
        const reading = database.transaction(["heads", "chunks"]);
        return Promise.all([reading.objectStore("heads").get(id), reading.objectStore("chunks").getAll(chunksOf(id))]);
      })) ?? [];
    const head = note && note.head.version > (stored?.version ?? -1) ? note.head : stored;
    const events: string[] = [];
    // A note may repeat a chunk that was being written as the page left.
    for (const chunk of note ? [...chunks, note.chunk] : chunks) {
      if (chunk.offset > events.length) return undefined;
      chunk.events.forEach((json, index) => (events[chunk.offset + index] = json));
    }
    return head && new Run(head, events, stored);
  }

  async delete(ids: string[]): Promise<void> {
    if (ids.length === 0) return;
    for (const id of ids) this.forgetNote(id);
    const { heads, chunks, done } = writing(await this.#database());
    await Promise.all([...ids.flatMap((id) => [heads.delete(id), chunks.delete(chunksOf(id))]), done]);
  }

  /** Lets go of the database until it is next needed. */
  disconnect(): void {
    this.#opening?.then((database) => database.close(), this.#onFailure);
    this.#opening = undefined;
  }

  async #database(): Promise<IDBPDatabase<Schema>> {
    try {
      return await (this.#opening ??= openDB<Schema>(this.#name, 1, {
        upgrade(database) {
          database.createObjectStore("heads", { keyPath: "id" }).createIndex("place", "place");
          database.createObjectStore("chunks", { keyPath: ["id", "offset"] });
        },
        blocking: () => this.disconnect(),
        terminated: () => this.disconnect(),
      }));
    } catch (cause) {
      this.#opening = undefined;
      throw cause;
    }
  }

  async #read<T>(read: (database: IDBPDatabase<Schema>) => Promise<T>): Promise<T | undefined> {
    try {
      return await read(await this.#database());
    } catch (cause) {
      this.#onFailure(cause);
      return undefined;
    }
  }

  async #withNotes(read: (database: IDBPDatabase<Schema>) => Promise<RunHead[]>): Promise<RunHead[]> {
    // Notes are read first, since one is removed once the database has what it held.
    const keys = this.#readLocal(() => Object.keys(localStorage)) ?? [];
    const noted = keys.flatMap((key) => (this.isNote(key) && this.#note(key)?.head) || []);
    return newest([...((await this.#read(read)) ?? []), ...noted]);
  }

  #note(key: string): Note | undefined {
    return this.#readLocal(() => JSON.parse(localStorage.getItem(key) ?? "null") ?? undefined);
  }

  #readLocal<T>(read: () => T): T | undefined {
    try {
      return read();
    } catch (cause) {
      this.#onFailure(cause);
      return undefined;
    }
  }
}

function writing(database: IDBPDatabase<Schema>) {
  const transaction = database.transaction(["heads", "chunks"], "readwrite");
  return { heads: transaction.objectStore("heads"), chunks: transaction.objectStore("chunks"), done: transaction.done };
}

/** The newest copy of each head, oldest run first. */
export function newest(copies: RunHead[]): RunHead[] {
  const byId = new Map(copies.toSorted((a, b) => a.version - b.version).map((head) => [head.id, head]));
  return [...byId.values()].sort((a, b) => a.startedAt - b.startedAt);
}
