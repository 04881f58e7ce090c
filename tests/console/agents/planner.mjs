// A stdio agent that plans a trip, with one of everything that the console shows, and then asks to book it.
// Asked to "wait", it stops halfway until it is steered. PACE stretches its pauses.
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const nextLine = async () => JSON.parse((await lines.next()).value);
const input = await nextLine();
const send = (hook, fields) => console.log(JSON.stringify({ hook, ...fields }));
const pause = (milliseconds) => setTimeout(milliseconds * Number(process.env.PACE ?? 0.02));

async function stream(hook, text) {
  for (const delta of text.split(/(?<= )/)) {
    send(hook, { delta });
    await pause(22);
  }
}

async function call(name, args, result, milliseconds) {
  send("tool_call", { name, args });
  await pause(milliseconds);
  send("tool_result", { content: JSON.stringify(result) });
}

function progress(done) {
  const status = (index) => (index < done ? "completed" : index === done ? "in_progress" : "pending");
  const steps = ["Find flights", "Compare hotels", "Write the plan"].map((title, index) => ({
    title,
    status: status(index),
  }));
  send("activity", { name: "plan", content: { title: "Three days in Lisbon", steps } });
}

async function plan() {
  const trip = {
    city: "Lisbon",
    nights: 3,
    budget: 900,
    flight: null,
    hotels: [],
    notes: "Near the river, and no early flights",
  };
  await pause(380);
  await stream("reasoning", "The budget has to cover the flight and three nights, so the flight comes first.");
  send("state", { state: { trip } });
  progress(0);
  send("step", { name: "Find flights" });
  await call(
    "search_flights",
    { from: "BER", to: "LIS", after: "09:00" },
    [
      { flight: "TP 535", price: 212 },
      { flight: "FR 1143", price: 148 },
    ],
    620,
  );
  Object.assign(trip, { flight: "TP 535", budget: 688 });
  send("state", { state: { trip } });
  if (input.messages.at(-1).content.includes("wait")) {
    send("text", { delta: "Anything else?" });
    send("text", { delta: ` Noted: ${(await nextLine()).content}` });
  }
  progress(1);
  send("step", { name: "Compare hotels" });
  send("subagent", { name: "hotel scout" });
  await call("search_hotels", { area: "Alfama", nights: 3 }, [{ name: "Casa do Rio", price: 486 }], 480);
  await call("read_reviews", { hotel: "Casa do Rio" }, { rating: 4.7, quiet: true }, 340);
  await stream("text", "Casa do Rio is quiet, and two minutes from the river.");
  send("subagent_end");
  trip.hotels.push({ name: "Casa do Rio", price: 486 });
  trip.budget = 202;
  send("state", { state: { trip } });
  progress(2);
  send("step", { name: "Write the plan" });
  await stream(
    "text",
    "Fly **TP 535** on Friday at 12:40 and stay at **Casa do Rio** in Alfama. That comes to €698, which leaves €202 for trams and custard tarts.",
  );
  progress(3);
  send("tool_call_start", { name: "book_trip", id: `book-${input.runId}` });
  await stream("tool_args", '{"flight": "TP 535", "hotel": "Casa do Rio", "total": 698}');
  send("tool_call_end");
  send("step_end");
  const properties = {
    approved: { type: "boolean" },
    seat: { title: "Seat", enum: ["window", "aisle"] },
    note: { title: "Note for the hotel", type: "string" },
  };
  const interrupt = {
    id: `ask-${input.runId}`,
    reason: "tool_call",
    message: "Book this trip for €698?",
    toolCallId: `book-${input.runId}`,
  };
  const outcome = { type: "interrupt", interrupts: [{ ...interrupt, responseSchema: { type: "object", properties } }] };
  const usage = [{ model: "scripted", inputTokens: 2140, outputTokens: 386 }];
  console.log(JSON.stringify({ type: "RUN_FINISHED", threadId: input.threadId, runId: input.runId, outcome, usage }));
}

async function book({ payload }) {
  await pause(240);
  await stream("text", payload?.approved ? `Booked, with a seat by the ${payload.seat}.` : "Nothing was booked.");
  send("done", { usage: [{ model: "scripted", inputTokens: 2610, outputTokens: 24 }] });
}

await (input.resume?.length ? book(input.resume[0]) : plan());
process.stdin.destroy();
