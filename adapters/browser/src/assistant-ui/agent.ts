// The agent behind an assistant-ui thread. The runtime draws the runs that it starts, and this draws the others.
import type { AgentSubscriber } from "@ag-ui/client";
import type { ThreadRuntime } from "@assistant-ui/react";
import type { FromAgUiMessagesOptions } from "@assistant-ui/react-ag-ui";
import { RunbusAgent } from "../agent/agent.js";
import type { FollowOptions } from "../agent/thread-follower.js";
import { within } from "../waiting.js";
import { fetchBranches } from "./branches.js";
import { Converter, type Ending, type Path } from "./messages.js";
import { branchesIn, markRunning, showPath, showTree } from "./thread.js";

/** The time between two drawings of a live answer. A join that ends sooner never looks like a run. */
const FRAME_MS = 50;
const RUNNING: Ending = { status: { type: "running" } };

export interface ViewOptions extends FollowOptions, FromAgUiMessagesOptions {
  /** Called whenever the thread has been drawn. */
  onDrawn: () => void;
}

interface View extends ViewOptions {
  thread: ThreadRuntime;
  converter: Converter;
}

export class AssistantUiAgent extends RunbusAgent {
  private view: View | undefined;

  /** Keeps `thread` in step with the hub until the returned function is called. */
  drawOn(thread: ThreadRuntime, options: ViewOptions): () => void {
    const view = { ...options, thread, converter: new Converter({ showThinking: options.showThinking }) };
    this.view = view;
    const stop = this.followWith((isJoin) => this.draw(view, isJoin), options);
    return () => {
      this.view = undefined;
      stop();
    };
  }

  /** The runtime also aborts when it is unmounted, but a user who leaves a thread has not pressed Stop. */
  override abortRun(): void {
    if (this.view) super.abortRun();
    else void this.detachActiveRun();
  }

  private async draw(view: View, isJoin: boolean): Promise<void> {
    const { thread, converter, onDrawn } = view;
    const stored = isJoin ? await this.storedBranches(converter) : undefined;
    if (this.view !== view || this.isRunning || thread.getState().isRunning) return;
    const branches = stored ?? branchesIn(thread);

    let ending = RUNNING;
    let hasChanged = false;
    const change = (): void => void (hasChanged = true);
    const subscriber: AgentSubscriber = {
      onMessagesChanged: change,
      onStateChanged: change,
      onRunErrorEvent: ({ event }) => {
        ending = { status: { type: "incomplete", reason: "error", error: event.message } };
      },
      onRunFinishedEvent: ({ outcome }) => {
        ending = outcome === "cancelled" ? { status: { type: "incomplete", reason: "cancelled" } } : {};
      },
    };
    const ended = this.connectAgent(undefined, subscriber).then(() => true);
    const { abortController } = this;
    // Each run has a controller of its own, so a new one means that the page has started a run.
    const ownsThread = (): boolean => this.view === view && this.abortController === abortController;
    const show = (how: Ending, others?: readonly Path[]): Path => {
      const current = converter.current(this.messages, how);
      if (others) showTree(thread, others, current);
      else showPath(thread, current);
      // This also makes the runtime take the tool calls as history, so that only the tab which asked runs them.
      thread.importExternalState(this.state);
      onDrawn();
      return current;
    };

    let isMarked = false;
    while (!(await within(FRAME_MS, ended)) && ownsThread()) {
      if (!hasChanged || abortController.signal.aborted) continue;
      hasChanged = false;
      const current = show(RUNNING, isMarked ? undefined : branches);
      // The runtime adds an empty answer to a thread that it marks, which the next drawing removes.
      if (!isMarked) markRunning(thread, current, ended, () => ownsThread() && show(RUNNING));
      isMarked = true;
    }
    await ended;
    if (ownsThread()) show(ending === RUNNING ? {} : { interrupts: this.pendingInterrupts, ...ending }, branches);
  }

  /** Without its other branches, a thread can still be shown. */
  private async storedBranches(converter: Converter): Promise<Path[] | undefined> {
    try {
      return (await fetchBranches(this.connection(), this.threadId)).map((path) => converter.branch(path));
    } catch (error) {
      console.warn("[runbus] the thread's branches could not be loaded:", error);
      return undefined;
    }
  }
}
