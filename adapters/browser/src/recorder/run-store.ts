// Keeps runs in the browser's storage.
//
// IndexedDB holds each run's head, which is all of the run but its events, and the events in chunks.
// A page that is unloading cannot wait for IndexedDB, so it puts what is still unwritten into
// localStorage, as an *unload copy*. A read combines the database with those copies.
import { type DBSchema, type IDBPDatabase, openDB } from "idb";
import { isFinal, Run, type RunHead } from "./run.js";

interface Chunk {
  id: string;
  offset: number;
  events: string[];
}

type SendOrder = [threadId: string, startedAt: number];

interface Schema extends DBSchema {
  /** Only a run that is not final has a `place`, so the index lists the work that is left. */
  heads: { key: string; value: RunHead & { place?: SendOrder }; indexes: { place: SendOrder } };
  chunks: { key: [string, number]; value: Chunk };
}

interface UnloadCopy {
  head: RunHead;
  chunk: Chunk;
}

const chunksOf = (id: string): IDBKeyRange => IDBKeyRange.bound([id, 0], [id, Infinity]);

function unwritten({ head, events, stored }: Run): UnloadCopy {
  const offset = stored?.length ?? 0;
  return { head, chunk: { id: head.id, offset, events: events.slice(offset) } };
}

export class RunStore {
  readonly #name: string;
  readonly #onFailure: (cause: unknown) => void;
  #opening: Promise<IDBPDatabase<Schema>> | undefined;

  /** When the storage fails, a read calls `onFailure` and goes on without it, while a write throws. */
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
      // If another tab has deleted the run, its later events alone would be of no use.
      if (run.stored && !(await stores.heads.getKey(head.id))) run.isDiscarded = true;
      if (run.isDiscarded) return;
      if (chunk.events.length > 0) await stores.chunks.put(chunk);
      await stores.heads.put({ ...head, place: isFinal(head) ? undefined : [head.threadId, head.startedAt] });
    };
    await Promise.all([write(), done]);
    run.stored = head;
    const copy = this.#unloadCopy(this.#name + head.id);
    if (copy && copy.head.version <= head.version) this.removeUnloadCopy(head.id);
  }

  /** Saves synchronously, to localStorage, which has room for about 5 MB. */
  saveUnloadCopy(run: Run): void {
    localStorage.setItem(this.#name + run.head.id, JSON.stringify(unwritten(run)));
  }

  removeUnloadCopy(id: string): void {
    if (this.#unloadCopy(this.#name + id)) localStorage.removeItem(this.#name + id);
  }

  isUnloadCopy(key: string): boolean {
    return key.startsWith(this.#name);
  }

  /** The heads of all runs, oldest first. */
  heads(): Promise<RunHead[]> {
    return this.#withUnloadCopies((database) => database.getAll("heads"));
  }

  /** The heads of the runs that are not final or have an unload copy, oldest first. */
  unfinished(): Promise<RunHead[]> {
    return this.#withUnloadCopies((database) => database.getAllFromIndex("heads", "place"));
  }

  /** The heads of the unfinished runs that began before this run on its thread. */
  async unfinishedBefore({ threadId, startedAt }: RunHead): Promise<RunHead[]> {
    const range = IDBKeyRange.bound([threadId, 0], [threadId, startedAt]);
    const heads = await this.#withUnloadCopies((database) => database.getAllFromIndex("heads", "place", range));
    return heads.filter((head) => head.threadId === threadId && head.startedAt < startedAt);
  }

  async load(id: string): Promise<Run | undefined> {
    const copy = this.#unloadCopy(this.#name + id);
    const [stored, chunks = []] =
      (await this.#read((database) => {
        const reading = database.transaction(["heads", "chunks"]);
        return Promise.all([reading.objectStore("heads").get(id), reading.objectStore("chunks").getAll(chunksOf(id))]);
      })) ?? [];
    const head = copy && copy.head.version > (stored?.version ?? -1) ? copy.head : stored;
    const events: string[] = [];
    // An unload copy may repeat a chunk that was being written as the page unloaded.
    for (const chunk of copy ? [...chunks, copy.chunk] : chunks) {
      if (chunk.offset > events.length) return undefined;
      chunk.events.forEach((json, index) => (events[chunk.offset + index] = json));
    }
    return head && new Run(head, events, stored);
  }

  async delete(ids: string[]): Promise<void> {
    if (ids.length === 0) return;
    for (const id of ids) this.removeUnloadCopy(id);
    const { heads, chunks, done } = writing(await this.#database());
    await Promise.all([...ids.flatMap((id) => [heads.delete(id), chunks.delete(chunksOf(id))]), done]);
  }

  /** Closes the database until it is next needed. */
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

  async #withUnloadCopies(read: (database: IDBPDatabase<Schema>) => Promise<RunHead[]>): Promise<RunHead[]> {
    // Unload copies are read first, because one is removed as soon as the database has what it held.
    const keys = this.#readLocal(() => Object.keys(localStorage)) ?? [];
    const copied = keys.flatMap((key) => (this.isUnloadCopy(key) && this.#unloadCopy(key)?.head) || []);
    return newest([...((await this.#read(read)) ?? []), ...copied]);
  }

  #unloadCopy(key: string): UnloadCopy | undefined {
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
