// A scripted agent with no model. runbus starts it for each run, writes the run's input to it as one
// line, and turns the hooks that it prints into AG-UI events.
import { once } from "node:events";
import { stdin, stdout } from "node:process";
import { createInterface } from "node:readline";
import { setTimeout as pause } from "node:timers/promises";

/**
 * @typedef {object} Input
 * @property {{ role: string, content?: string | { text?: string }[] }[]} messages
 * @property {{ name: string }[]} tools
 * @property {{ payload?: { approved?: boolean } }[]} [resume]
 */

const PROMPTS = ["Tell me a story", "Make the page teal", "Deploy to production"];
const COLORS = /\b(teal|crimson|indigo|orange|green|purple|blue|red)\b/i;
const STORY = `Once there was an agent that spoke slowly, and a reader who could not sit still.

The reader **reloaded the page** in the middle of a sentence, and the sentence went on. The reader
**opened a second tab**, and there it was too, word for word. Each word had been written to disk before
anyone saw it, so there was nothing to lose and no reason to hurry.

At last the reader thought of pressing **Stop**, which would have worked. But by then the story was over.`;

/** @param {object} hook */
const send = (hook) => stdout.write(`${JSON.stringify(hook)}\n`);

/** @param {string} text */
async function say(text, millisecondsPerWord = 20) {
  for (const word of text.split(/(?<= )/)) {
    send({ hook: "text", delta: word });
    await pause(millisecondsPerWord);
  }
}

/** @param {Input} input */
async function answer({ messages, tools, resume }) {
  const last = messages.at(-1);
  const content = last?.content ?? "";
  const text = typeof content === "string" ? content : content.map((part) => part.text ?? "(a photo)").join(" ");
  const color = COLORS.exec(text)?.[0].toLowerCase();

  if (tools.some((tool) => tool.name === "copilotkitSuggest")) {
    const suggestions = PROMPTS.map((prompt) => ({ title: prompt, message: prompt }));
    send({ hook: "tool_call", name: "copilotkitSuggest", args: { suggestions } });
  } else if (resume?.length) {
    await say(resume[0].payload?.approved ? "Deployed, or so I pretend." : "Then I will leave it.");
  } else if (last?.role === "tool") {
    await say(`Done. The page answered: ${text}`);
  } else if (color) {
    // A call with no result is left to the page, which answers it in the next run.
    send({ hook: "tool_call", name: "set_accent", args: { color } });
  } else if (/deploy/i.test(text)) {
    await say("That needs your approval.");
    send({ hook: "interrupt", reason: "approval", message: "Deploy to production?" });
  } else if (/story/i.test(text)) {
    await say(STORY, 150);
  } else {
    await say(`You said: ${text}`);
  }
}

const [line] = await once(createInterface({ input: stdin }), "line");
stdin.destroy();
await answer(JSON.parse(line));
