//! Where the official client's JSON Patch differs from RFC 6902, which `json-patch` follows.

use json_patch::jsonptr::Pointer;
use json_patch::{PatchOperation, ReplaceOperation};

use crate::types::Value;

/// Whether the operation goes through a JavaScript prototype, which fails its whole patch.
pub(super) fn is_banned(operation: &PatchOperation) -> bool {
    let is_banned = |path: &Pointer| {
        let path = path.as_str();
        let keys = || path.split('/');
        path.contains("proto")
            && keys()
                .zip(keys().skip(1))
                .any(|pair| matches!(pair, (_, "__proto__") | ("constructor", "prototype")))
    };
    match operation {
        PatchOperation::Copy(copy) if is_banned(&copy.from) => true,
        PatchOperation::Move(moved) if is_banned(&moved.from) => true,
        _ => is_banned(operation.path()),
    }
}

/// Whether [`tolerated_as`] could return anything for this operation. The check needs no copy of
/// the value.
pub(super) fn may_be_tolerated(operation: &PatchOperation) -> bool {
    match operation {
        PatchOperation::Add(_) | PatchOperation::Replace(_) => false,
        PatchOperation::Remove(remove) => remove.path.is_root(),
        _ => true,
    }
}

/// Returns what the client does in place of an operation that the RFC says fails on `value`, or
/// `None` if the client fails too.
pub(super) fn tolerated_as(
    value: &Value,
    operation: &PatchOperation,
) -> Option<Vec<PatchOperation>> {
    let mut operation = operation.clone();
    let target = match &mut operation {
        PatchOperation::Test(test) => {
            return js_equals(value.pointer(test.path.as_str())?, &test.value).then(Vec::new);
        }
        PatchOperation::Remove(remove) if remove.path.is_root() => {
            let emptied = ReplaceOperation { path: remove.path.clone(), value: Value::Null };
            return Some(vec![PatchOperation::Replace(emptied)]);
        }
        PatchOperation::Copy(copy) => &mut copy.path,
        PatchOperation::Move(moved) => &mut moved.path,
        _ => return None,
    };
    // What is copied or moved past the end of an array goes last.
    target.pop_back()?.decoded().parse::<u32>().ok()?;
    value.pointer(target.as_str())?.as_array()?;
    target.push_back("-");
    Some(vec![operation])
}

/// Compares two values as JavaScript would, where `1.0` equals `1`.
pub(crate) fn js_equals(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.as_f64() == right.as_f64(),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left.iter().zip(right).all(|(left, right)| js_equals(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .all(|(key, left)| right.get(key).is_some_and(|right| js_equals(left, right)))
        }
        _ => left == right,
    }
}
