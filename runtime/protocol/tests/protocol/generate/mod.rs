//! Seeded streams of three kinds: orderly, tangled and faulty. `examples/differential.rs` uses them
//! too.

mod events;
mod faults;
mod orderly;

pub use events::{hook, of_kind};
use fastrand::Rng;
use runbus_protocol::{ChunkExpander, EventType, EventView, Verifier};
use serde_json::{Value, json};

/// What a client sent, and what the agent answered.
#[derive(Debug, Clone)]
pub struct Case {
    pub input: Value,
    pub items: Vec<String>,
}

/// A valid stream as a careful agent sends it: each id is used once.
pub fn orderly(seed: u64) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let history = [
        json!({"id": "u0", "role": "user", "content": "Hello"}),
        json!({"id": "a0", "role": "assistant", "content": "Hello yourself"}),
    ];
    let history = &history[..rng.usize(..=2)];
    case(history, json!({"list": []}), &orderly::run(rng, history))
}

/// A stream that is mostly valid and makes little sense: a few ids are used for everything.
pub fn tangled(seed: u64) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let mut lanes = ChunkExpander::default();
    let mut verifier = Verifier::default();
    let mut events = Vec::new();
    let mut offer = |event: Value, is_forced: bool| {
        let mut next_lanes = lanes.clone();
        let mut next_verifier = verifier.clone();
        let is_valid =
            next_lanes.expand(&EventView::parse(&event.to_string()).unwrap()).is_ok_and(|plain| {
                plain
                    .iter()
                    .all(|json| next_verifier.accept(&EventView::parse(json).unwrap()).is_ok())
            });
        if is_valid {
            lanes = next_lanes;
            verifier = next_verifier;
        }
        if is_valid || is_forced {
            events.push(event);
        }
    };
    offer(of_kind(rng, EventType::RunStarted), false);
    for _ in 0..rng.usize(..70) {
        // Some events are added without asking the verifier, or a rule that is too strict would
        // never be noticed.
        offer(events::any(rng), rng.u8(..100) == 0);
    }
    for _ in 0..40 {
        offer(events::closer(rng), false);
    }
    offer(of_kind(rng, EventType::RunFinished), rng.bool());
    let mut history = events::messages(rng);
    history.retain(|message| message["role"] != "activity");
    case(&history, events::state(rng), &events)
}

/// An orderly or a tangled stream, with a few of the faults that real producers have.
pub fn faulty(seed: u64) -> Case {
    let rng = &mut Rng::with_seed(!seed);
    let mut case = if rng.u8(..3) == 0 { tangled(seed) } else { orderly(seed) };
    for _ in 0..rng.usize(1..5) {
        faults::add(rng, &mut case.items);
    }
    case
}

/// A stream of any of the three kinds, chosen by the seed.
pub fn any(seed: u64) -> Case {
    [orderly, tangled, faulty, faulty][seed as usize % 4](seed)
}

fn case(history: &[Value], state: Value, events: &[Value]) -> Case {
    // A `Value` cannot hold half a surrogate pair, so private-use characters stand in until here.
    let text = |event: &Value| {
        event.to_string().replace('\u{e000}', r"\ud83c").replace('\u{e001}', r"\udf89")
    };
    Case {
        input: json!({"threadId": "t1", "runId": "r1", "messages": history, "state": state}),
        items: events.iter().map(text).collect(),
    }
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}
