//! Applying JSON Patch within the limits, and repairing a patch whose intent is plain.

use std::borrow::Cow;

use json_patch::jsonptr::{Pointer, PointerBuf};
use json_patch::{AddOperation, PatchOperation, ReplaceOperation};

use super::size::Size;
use super::{Skipped, patch_compat};
use crate::event::{Limits, excerpt};
use crate::types::Value;

/// Applies all of `patch` or none of it.
pub(super) fn apply(
    value: &mut Value,
    size: &mut Size,
    patch: &[PatchOperation],
    limits: &Limits,
) -> Result<(), Skipped> {
    if patch.iter().any(patch_compat::is_banned) {
        return Err(Skipped::PatchFailed("clients refuse a path through a prototype".into()));
    }
    if let Ok(bound) = bound_after(value, *size, patch).check(limits) {
        match json_patch::patch(value, patch) {
            Ok(()) => {
                *size = bound;
                return Ok(());
            }
            Err(error) if !patch_compat::may_be_tolerated(&patch[error.operation]) => {
                return Err(failed(error));
            }
            Err(_) => {}
        }
    }
    // The patch may pass a limit, or needs the official client's leniency, so it is tried on a
    // copy.
    let mut copy = PatchedCopy::new(value, limits);
    for operation in patch {
        copy.apply(operation)?;
    }
    let patched = copy.value.into_owned();
    *size = Size::of(&patched).check(limits)?;
    *value = patched;
    Ok(())
}

/// Returns an upper bound on the size of `value` after `patch`, without applying it.
fn bound_after(value: &Value, size: Size, patch: &[PatchOperation]) -> Size {
    patch.iter().enumerate().fold(size, |bound, (index, operation)| {
        // Only the first operation's source can be looked at without applying the ones before it.
        let below =
            |from: &Pointer, bytes| Size { bytes, depth: bound.depth.saturating_sub(from.count()) };
        match operation {
            PatchOperation::Add(AddOperation { path, value })
            | PatchOperation::Replace(ReplaceOperation { path, value }) => {
                bound.with(path, Size::of(value))
            }
            PatchOperation::Copy(copied) if index == 0 => bound.with(
                &copied.path,
                value.pointer(copied.from.as_str()).map(Size::of).unwrap_or_default(),
            ),
            PatchOperation::Copy(copied) => {
                bound.with(&copied.path, below(&copied.from, bound.bytes))
            }
            PatchOperation::Move(moved) => bound.with(&moved.path, below(&moved.from, 0)),
            _ => bound,
        }
    })
}

fn failed(error: json_patch::PatchError) -> Skipped {
    Skipped::PatchFailed(format!("{} at {}", error.kind, excerpt(error.path.as_str())))
}

/// A copy of a value that is patched one operation at a time. It stops a patch that makes the value
/// grow past the limits, as repeated `copy` operations can.
struct PatchedCopy<'v> {
    value: Cow<'v, Value>,
    limits: &'v Limits,
    /// The bytes that operations have copied or moved so far.
    handled: usize,
}

impl<'v> PatchedCopy<'v> {
    fn new(value: &'v Value, limits: &'v Limits) -> Self {
        Self { value: Cow::Borrowed(value), limits, handled: 0 }
    }

    fn apply(&mut self, operation: &PatchOperation) -> Result<(), Skipped> {
        let source =
            |from: &Pointer| self.value.pointer(from.as_str()).map(Size::of).unwrap_or_default();
        let placed = match operation {
            PatchOperation::Add(AddOperation { value, .. })
            | PatchOperation::Replace(ReplaceOperation { value, .. }) => {
                Size { bytes: 0, ..Size::of(value) }
            }
            PatchOperation::Copy(copied) => source(&copied.from),
            PatchOperation::Move(moved) => source(&moved.from),
            _ => Size::default(),
        };
        self.handled += placed.bytes;
        Size { bytes: self.handled, depth: operation.path().count() + placed.depth }
            .check(self.limits)?;
        let apply = |value: &mut Value, operation| {
            json_patch::patch(value, std::slice::from_ref(operation))
        };
        let Err(error) = apply(self.value.to_mut(), operation) else { return Ok(()) };
        let tolerated_as = patch_compat::tolerated_as(&self.value, operation);
        let is_applied = tolerated_as
            .is_some_and(|patch| json_patch::patch(self.value.to_mut(), &patch).is_ok());
        if is_applied { Ok(()) } else { Err(failed(error)) }
    }
}

/// Rewrites `patch` to spell out what it takes for granted: missing parents are created, the first
/// write to a key becomes an `add`, and a `remove` of nothing is dropped. Returns `None` if that
/// changes nothing or does not help.
pub(super) fn repair(
    value: &Value,
    patch: &[PatchOperation],
    limits: &Limits,
) -> Option<Vec<PatchOperation>> {
    let mut copy = PatchedCopy::new(value, limits);
    let mut repaired = Vec::new();
    for (index, operation) in patch.iter().enumerate() {
        let operations = repair_operation(&copy.value, operation, limits)?;
        // No operation depends on the last one, so a patch of one operation never copies the value.
        if index + 1 < patch.len() {
            for operation in &operations {
                copy.apply(operation).ok()?;
            }
        }
        repaired.extend(operations);
    }
    (repaired != patch).then_some(repaired)
}

fn repair_operation(
    value: &Value,
    operation: &PatchOperation,
    limits: &Limits,
) -> Option<Vec<PatchOperation>> {
    let is_missing = value.pointer(operation.path().as_str()).is_none();
    let (path, mut written) = match operation {
        PatchOperation::Remove(_) if is_missing => return Some(Vec::new()),
        PatchOperation::Add(AddOperation { path, value })
        | PatchOperation::Replace(ReplaceOperation { path, value })
            if is_missing && path.count() <= limits.nesting() =>
        {
            (path, value.clone())
        }
        _ => return Some(vec![operation.clone()]),
    };
    // This climbs the path until a parent exists, and wraps the value in each missing container.
    let mut path: &Pointer = path;
    let add =
        |path: PointerBuf, value| Some(vec![PatchOperation::Add(AddOperation { path, value })]);
    loop {
        let (parent, token) = path.split_back()?;
        let key = token.decoded();
        let holder = value.pointer(parent.as_str());
        match holder {
            Some(Value::Object(_)) => return add(path.to_buf(), written),
            Some(Value::Array(_)) if key == "-" || key.parse::<usize>().is_ok() => {
                return add(parent.with_trailing_token("-"), written);
            }
            Some(Value::Null) | None if key == "-" || key == "0" => {
                written = Value::Array(vec![written])
            }
            Some(Value::Null) | None => {
                written = Value::Object([(key.into_owned(), written)].into_iter().collect())
            }
            Some(_) => return None,
        }
        if holder.is_some() {
            return Some(vec![PatchOperation::Replace(ReplaceOperation {
                path: parent.to_buf(),
                value: written,
            })]);
        }
        path = parent;
    }
}
