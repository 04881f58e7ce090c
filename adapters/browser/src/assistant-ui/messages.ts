// AG-UI paths as assistant-ui holds them.
import type { Interrupt, Message } from "@ag-ui/client";
import { fromThreadMessageLike, generateId, type MessageStatus, type ThreadMessage } from "@assistant-ui/react";
import { fromAgUiMessages, type FromAgUiMessagesOptions } from "@assistant-ui/react-ag-ui";

export type Path = readonly ThreadMessage[];

/** How the newest answer stands. With neither field, its messages say that. */
export interface Ending {
  status?: MessageStatus;
  interrupts?: readonly Interrupt[];
}

const COMPLETE: MessageStatus = { type: "complete", reason: "unknown" };

/** Converts paths a turn at a time. A turn that has not changed keeps its objects, and so is not rendered again. */
export class Converter {
  readonly #options: FromAgUiMessagesOptions;
  readonly #turns = new WeakMap<Message, { source: readonly Message[]; converted: Path }>();

  constructor(options: FromAgUiMessagesOptions) {
    this.#options = options;
  }

  /** A branch as it is stored. */
  branch(messages: readonly Message[]): Path {
    return turnsOf(messages).flatMap((turn) => this.#cached(turn));
  }

  /** The thread's current path. It always ends with an answer, on which the page can show `ending`. */
  current(messages: readonly Message[], { status, interrupts }: Ending): Path {
    const turns = turnsOf(messages);
    const newest = turns.pop();
    if (!newest) return [];
    const answerAt = newest.findLastIndex(({ role }) => role === "assistant");
    const answer: Message = newest[answerAt] ?? { id: `${newest[0]?.id}:answer`, role: "assistant", content: "" };
    // This is where `fromAgUiMessages` looks for the interrupts of a stored message.
    const metadata = interrupts?.length ? { ...answer.metadata, custom: { agui: { interrupts } } } : answer.metadata;
    const asked = newest.toSpliced(answerAt < 0 ? newest.length : answerAt, 1, { ...answer, metadata });
    const path = [...turns.flatMap((turn) => this.#cached(turn)), ...this.#convert(asked)];
    return path.map((message, at) =>
      status && at === path.length - 1 && message.role === "assistant" ? { ...message, status } : message,
    );
  }

  #cached(turn: readonly Message[]): Path {
    const last = turn.at(-1) as Message;
    const known = this.#turns.get(last);
    if (known?.source.length === turn.length && known.source.every((message, at) => message === turn[at]))
      return known.converted;
    const converted = this.#convert(turn);
    this.#turns.set(last, { source: turn, converted });
    return converted;
  }

  #convert(turn: readonly Message[]): Path {
    return fromAgUiMessages(turn, this.#options).map((like) => fromThreadMessageLike(like, generateId(), COMPLETE));
  }
}

/** Cuts a path before each user message. */
function turnsOf(messages: readonly Message[]): Message[][] {
  const turns: Message[][] = [];
  for (const message of messages) {
    const turn = turns.at(-1);
    if (!turn || message.role === "user") turns.push([message]);
    else turn.push(message);
  }
  return turns;
}
