//! Patches on the compact form of a value do what `json-patch` does to a tree.

use fastrand::Rng;
use runbus_protocol::types::{Json, Map, PatchOperation};
use runbus_protocol::{Conversation, EventView, Limits, Transcript};
use serde_json::{Value, json};

use crate::served::*;

/// Values on both sides of each size at which the compact form changes.
fn any_value(rng: &mut Rng, depth: u32) -> Value {
    let width = if depth > 1 { [0, 2, 5, 40, 90][rng.usize(..5)] } else { rng.usize(..4) };
    let below = depth.saturating_sub(1 + u32::from(width > 5));
    match rng.u8(..if depth == 0 { 4 } else { 10 }) {
        0 => json!(rng.i32(-9..99)),
        1 => json!([json!(null), json!(true), json!(0.5)][rng.usize(..3)]),
        2 => json!("#1\n\"]},\\"),
        3 => json!("é".repeat([1, 1, 1, 127, 128, 200][rng.usize(..6)])),
        4..7 => (0..width).map(|_| any_value(rng, below)).collect(),
        _ => Map::from_iter((0..width).map(|_| (any_key(rng), any_value(rng, below)))).into(),
    }
}

fn any_key(rng: &mut Rng) -> String {
    format!("{}{}", ["", "k", "\":", "a/~"][rng.usize(..4)], rng.u8(..40))
}

/// A path that mostly exists, and otherwise ends at a new key or at the end of an array.
fn any_path(rng: &mut Rng, mut value: &Value) -> String {
    let mut path = String::new();
    loop {
        let (key, next) = match value {
            Value::Array(elements) => {
                let index = rng.usize(..=elements.len());
                elements.get(index).map_or(("-".into(), None), |one| (index.to_string(), Some(one)))
            }
            Value::Object(members) => match members.iter().nth(rng.usize(..=members.len() * 5 / 4))
            {
                Some((key, member)) => (key.clone(), Some(member)),
                None => (any_key(rng).replace(char::is_numeric, "n") + &any_key(rng) + "x", None),
            },
            _ => return path,
        };
        path += &format!("/{}", key.replace('~', "~0").replace('/', "~1"));
        match next.filter(|_| rng.u8(..4) > 0) {
            Some(next) => value = next,
            None => return path,
        }
    }
}

/// The official client is lenient about an index past the end, and `json-patch` is not. So a `copy`
/// or a `move` that would fail becomes an operation that fails for both.
fn any_operation(rng: &mut Rng, state: &Value) -> Value {
    let path = any_path(rng, state);
    let operation = match rng.u8(..8) {
        0 | 1 => json!({"op": "add", "path": path, "value": any_value(rng, 2)}),
        2 => json!({"op": "replace", "path": path, "value": any_value(rng, 1)}),
        3 | 4 => return json!({"op": "remove", "path": path}),
        5 => return json!({"op": "test", "path": path, "value": state.pointer(&path)}),
        6 => json!({"op": "copy", "from": any_path(rng, state), "path": path}),
        _ => json!({"op": "move", "from": any_path(rng, state), "path": path}),
    };
    match patch_tree(&mut state.clone(), &operation) {
        true => operation,
        false => json!({"op": "remove", "path": "/missing"}),
    }
}

fn patch_tree(tree: &mut Value, operation: &Value) -> bool {
    let operation: PatchOperation = serde_json::from_value(operation.clone()).unwrap();
    json_patch::patch(tree, &[operation]).is_ok()
}

fn holding(state: &Value) -> Conversation {
    let mut transcript = Transcript::default();
    transcript.state = state.clone().into();
    Conversation::new(transcript, Limits::default())
}

fn patch(conversation: &mut Conversation, patch: Value) -> bool {
    let event = json!({"type": "STATE_DELTA", "delta": patch}).to_string();
    conversation.apply(&EventView::parse(&event).unwrap()).is_ok()
}

#[test]
fn a_patch_gives_what_it_gives_on_a_tree_and_one_that_fails_changes_nothing() {
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let mut model = json!({"a": any_value(rng, 3), "b": any_value(rng, 3)});
        let mut conversation = holding(&model);
        for _ in 0..40 {
            let before = conversation.state().to_string();
            let mut patched = model.clone();
            let mut applies = true;
            let mut operations = Vec::new();
            for _ in 0..rng.u8(1..5) {
                operations.push(any_operation(rng, &patched));
                applies &= patch_tree(&mut patched, &operations[operations.len() - 1]);
            }
            assert_eq!(patch(&mut conversation, operations.into()), applies, "seed {seed}");
            let after = conversation.state().to_string();
            if applies {
                model = patched;
            } else {
                assert_eq!(after, before, "seed {seed}");
            }
            assert_eq!(serde_json::from_str::<Value>(&after).unwrap(), model, "seed {seed}");
            // An application that reads the state as a tree has that tree patched too.
            assert!(seed % 3 > 0 || **conversation.state() == model, "seed {seed}");
        }
    }
}

#[test]
fn long_arrays_and_objects_stay_right_as_they_grow_and_empty() {
    let mut model = json!({"list": [], "map": {}});
    let mut conversation = holding(&model);
    let rng = &mut Rng::with_seed(1);
    let mut operations = Vec::new();
    for n in 0..400 {
        let path = format!("/list/{}", rng.usize(..=n / 8));
        operations.push(json!({"op": "add", "path": path, "value": n}));
        operations.push(json!({"op": "add", "path": format!("/map/{n}"), "value": n}));
    }
    for n in (0..400).rev() {
        operations.push(json!({"op": "remove", "path": format!("/list/{}", rng.usize(..=n))}));
        operations.push(json!({"op": "remove", "path": format!("/map/{}", n * 7 % 400)}));
    }
    for operations in operations.chunks(50) {
        assert!(operations.iter().all(|operation| patch_tree(&mut model, operation)));
        assert!(patch(&mut conversation, operations.into()));
        assert_eq!(*conversation.state(), model);
    }
}

#[test]
fn the_hook_for_state_sends_the_patch_that_json_patch_finds() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let base = json!({"a": any_value(rng, 3), "padding": "x".repeat(100_000)});
        let mut next = base.clone();
        let operation = any_operation(rng, &base["a"]);
        patch_tree(&mut next["a"], &operation);
        let hook = |state| json!({"hook": "state", "state": state});
        let served = repair(&run_of(&format!("{}\n{}", hook(&base), hook(&next))));
        let delta = served.events.iter().find(|event| event.contains("STATE_DELTA"));
        let wanted = json!({"type": "STATE_DELTA", "delta": json_patch::diff(&base, &next)});
        assert_eq!(delta.cloned(), (base != next).then(|| wanted.to_string()), "seed {seed}");
    }
}

#[test]
fn null_is_a_value_like_any_other() {
    let snapshot = |state| json!({"type": "STATE_SNAPSHOT", "snapshot": state});
    let served =
        repair(&run_of(&format!("{}\n{}", snapshot(json!({"a": 1})), snapshot(json!(null)))));
    assert_eq!(served.findings, []);
    assert_eq!(served.thread.state, Value::Null);
}

#[test]
fn text_is_kept_just_as_a_tree_would_write_it() {
    let text = r#" { "b" : 1e2, "a" : [ 1.50, -0, 18446744073709551616, "\u00e9\/" ],
        "\u0062": {"z": 1, "y": 2, "z": {}}, "": [] } "#;
    let tree: Value = serde_json::from_str(text).unwrap();
    let compact: Json = serde_json::from_str(text).unwrap();
    assert_eq!(compact.text(), tree.to_string());
    assert_eq!(json!(compact), tree);
}
