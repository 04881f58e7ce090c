//! Applying JSON Patch within the limits, and repairing a patch whose intent is plain.

use json_patch::jsonptr::Pointer;

use super::Skipped;
use super::draft::Draft;
use super::operation::{Op, Operation};
use crate::event::Limits;
use crate::json::{self, Container, Node};
use crate::types::{Json, PatchOperation, Value};

/// Applies all of `patch` or none of it.
pub(super) fn apply(value: &mut Json, patch: &[Operation], limits: &Limits) -> Result<(), Skipped> {
    if patch.iter().any(Operation::is_banned) {
        return Err(Skipped::PatchFailed("clients refuse a path through a prototype".into()));
    }
    let (root, tree) = value.node_mut();
    let mut draft = Draft::new(root, limits);
    let applied = patch.iter().try_for_each(|operation| draft.apply(operation));
    let result = applied.and_then(move |()| Ok(draft.keep()?));
    // An application that reads the value after every patch would otherwise build its tree anew
    // each time.
    if let Some(mut tree) = tree
        && (result.is_err() || apply_to_tree(&mut tree, patch))
    {
        value.restore_tree(tree);
    }
    result
}

fn apply_to_tree(tree: &mut Value, patch: &[Operation]) -> bool {
    json::decode::<Vec<PatchOperation>>(&to_json(patch))
        .is_ok_and(|patch| json_patch::patch_unsafe(tree, &patch).is_ok())
}

fn to_json(patch: &[Operation]) -> String {
    json::array(patch.iter().map(Operation::to_json))
}

/// Rewrites `patch` to spell out what it takes for granted: missing parents are created, the first
/// write to a key becomes an `add`, and a `remove` of nothing is dropped. Returns `None` if that
/// changes nothing or does not help. `value` is left as it was.
pub(super) fn repair(value: &mut Json, patch: &[Operation], limits: &Limits) -> Option<String> {
    let mut draft = Draft::new(value.node_mut().0, limits);
    let mut repaired = Vec::new();
    for (index, operation) in patch.iter().enumerate() {
        let operation = match &operation.op {
            _ if draft.root().get(&operation.path).is_some() => operation.clone(),
            Op::Remove => continue,
            Op::Add(value) | Op::Replace(value) if operation.path.count() <= limits.nesting() => {
                first_write(draft.root(), &operation.path, value.clone())?
            }
            _ => operation.clone(),
        };
        // The last operation need not be tried, since no other depends on it.
        if index + 1 < patch.len() {
            draft.apply(&operation).ok()?;
        }
        repaired.push(operation);
    }
    Some(to_json(&repaired)).filter(|repaired| *repaired != to_json(patch))
}

/// Returns the operation that puts `value` at `path`, where `root` has nothing. It climbs the path
/// until a parent exists, and wraps the value in each missing container.
fn first_write(root: &Node, mut path: &Pointer, mut value: Node) -> Option<Operation> {
    loop {
        let (parent, token) = path.split_back()?;
        let key = token.decoded();
        let holder = root.get(parent);
        match &holder {
            Some(holder) if holder.is_object() => {
                return Some(Operation { op: Op::Add(value), path: path.to_buf() });
            }
            Some(holder) if holder.is_array() && (key == "-" || key.parse::<usize>().is_ok()) => {
                let path = parent.with_trailing_token("-");
                return Some(Operation { op: Op::Add(value), path });
            }
            Some(holder) if !holder.is_null() => return None,
            _ => {}
        }
        let is_first_element = key == "-" || key == "0";
        let mut wrapper = if is_first_element { Container::array() } else { Container::object() };
        wrapper.insert(0, &key, value);
        value = wrapper.into();
        if holder.is_some() {
            return Some(Operation { op: Op::Replace(value), path: parent.to_buf() });
        }
        path = parent;
    }
}
