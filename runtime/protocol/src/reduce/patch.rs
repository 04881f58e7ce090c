//! Applying JSON Patch within limits, and mending a patch whose intent is plain.

use std::borrow::Cow;

use json_patch::jsonptr::{Pointer, PointerBuf};
use json_patch::{AddOperation, PatchOperation, ReplaceOperation};
use serde::{Deserialize, Serialize};

use super::{Skipped, quirks};
use crate::event::{Limits, Violation, excerpt};
use crate::types::Value;

/// An upper bound on a value's size, so that most patches need not measure what they patch.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Extent {
    pub bytes: usize,
    depth: usize,
}

impl Extent {
    /// Within a few bytes the length of `value` as JSON, and exactly its nesting.
    pub fn of(value: &Value) -> Self {
        let around = |members: &mut dyn Iterator<Item = (usize, &Value)>| {
            members.fold(Self { bytes: 2, depth: 1 }, |whole, (key_bytes, member)| {
                let member = Self::of(member);
                Self {
                    bytes: whole.bytes + key_bytes + member.bytes + 1,
                    depth: whole.depth.max(member.depth + 1),
                }
            })
        };
        match value {
            Value::Array(elements) => around(&mut elements.iter().map(|element| (0, element))),
            Value::Object(members) => {
                around(&mut members.iter().map(|(key, member)| (quoted_len(key) + 1, member)))
            }
            Value::String(text) => Self { bytes: quoted_len(text), depth: 0 },
            Value::Number(number) => Self { bytes: number.to_string().len(), depth: 0 },
            Value::Null | Value::Bool(_) => Self { bytes: "false".len(), depth: 0 },
        }
    }

    /// The bound once a value of extent `added` is put at `path`.
    fn with(self, path: &Pointer, added: Self) -> Self {
        Self {
            bytes: self
                .bytes
                .saturating_add(added.bytes)
                .saturating_add(quoted_len(path.as_str()) + 2),
            depth: self.depth.max(path.count() + added.depth),
        }
    }

    pub fn check(self, limits: &Limits) -> Result<Self, Violation> {
        if self.bytes > limits.max_state_bytes {
            return Err(Violation::too_large("the state", limits.max_state_bytes));
        }
        if self.depth > limits.nesting() {
            return Err(Violation::too_deep("the state", limits.nesting()));
        }
        Ok(self)
    }
}

fn quoted_len(text: &str) -> usize {
    let escaped_len = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    2 + text.bytes().map(escaped_len).sum::<usize>()
}

/// Applies all of `patch` or none of it.
pub(super) fn apply(
    value: &mut Value,
    extent: &mut Extent,
    patch: &[PatchOperation],
    limits: &Limits,
) -> Result<(), Skipped> {
    if patch.iter().any(quirks::is_banned) {
        return Err(Skipped::PatchFailed("clients refuse a path through a prototype".into()));
    }
    if let Ok(bound) = bound_after(value, *extent, patch).check(limits) {
        match json_patch::patch(value, patch) {
            Ok(()) => {
                *extent = bound;
                return Ok(());
            }
            Err(error) if !quirks::may_forgive(&patch[error.operation]) => {
                return Err(failed(error));
            }
            Err(_) => {}
        }
    }
    let mut trial = Trial::new(value, limits);
    patch.iter().try_for_each(|operation| trial.apply(operation))?;
    let patched = trial.value.into_owned();
    *extent = Extent::of(&patched).check(limits)?;
    *value = patched;
    Ok(())
}

fn bound_after(value: &Value, extent: Extent, patch: &[PatchOperation]) -> Extent {
    patch.iter().enumerate().fold(extent, |bound, (index, operation)| {
        // Only the first operation's source can be looked at without applying the ones before it.
        let below = |from: &Pointer, bytes| Extent {
            bytes,
            depth: bound.depth.saturating_sub(from.count()),
        };
        match operation {
            PatchOperation::Add(AddOperation { path, value })
            | PatchOperation::Replace(ReplaceOperation { path, value }) => {
                bound.with(path, Extent::of(value))
            }
            PatchOperation::Copy(copy) if index == 0 => bound.with(
                &copy.path,
                value.pointer(copy.from.as_str()).map(Extent::of).unwrap_or_default(),
            ),
            PatchOperation::Copy(copy) => bound.with(&copy.path, below(&copy.from, bound.bytes)),
            PatchOperation::Move(moved) => bound.with(&moved.path, below(&moved.from, 0)),
            _ => bound,
        }
    })
}

fn failed(error: json_patch::PatchError) -> Skipped {
    Skipped::PatchFailed(format!("{} at {}", error.kind, excerpt(error.path.as_str())))
}

/// A copy of a value that takes one operation at a time, and stops a patch that runs away.
struct Trial<'v> {
    value: Cow<'v, Value>,
    limits: &'v Limits,
    /// The bytes that operations have copied or moved so far.
    handled: usize,
}

impl<'v> Trial<'v> {
    fn new(value: &'v Value, limits: &'v Limits) -> Self {
        Self { value: Cow::Borrowed(value), limits, handled: 0 }
    }

    fn apply(&mut self, operation: &PatchOperation) -> Result<(), Skipped> {
        let source =
            |from: &Pointer| self.value.pointer(from.as_str()).map(Extent::of).unwrap_or_default();
        let placed = match operation {
            PatchOperation::Add(AddOperation { value, .. })
            | PatchOperation::Replace(ReplaceOperation { value, .. }) => {
                Extent { bytes: 0, ..Extent::of(value) }
            }
            PatchOperation::Copy(copy) => source(&copy.from),
            PatchOperation::Move(moved) => source(&moved.from),
            _ => Extent::default(),
        };
        self.handled += placed.bytes;
        Extent { bytes: self.handled, depth: operation.path().count() + placed.depth }
            .check(self.limits)?;
        let apply = |value: &mut Value, operation| {
            json_patch::patch(value, std::slice::from_ref(operation))
        };
        let Err(error) = apply(self.value.to_mut(), operation) else { return Ok(()) };
        let forgiven = quirks::forgiven(&self.value, operation);
        let is_applied =
            forgiven.is_some_and(|patch| json_patch::patch(self.value.to_mut(), &patch).is_ok());
        if is_applied { Ok(()) } else { Err(failed(error)) }
    }
}

/// `patch` with what it takes for granted spelled out: parents are made, the first write to a key
/// is an `add`, and removing what is not there is left out.
pub(super) fn mend(
    value: &Value,
    patch: &[PatchOperation],
    limits: &Limits,
) -> Option<Vec<PatchOperation>> {
    let mut trial = Trial::new(value, limits);
    let mut mended = Vec::new();
    for (index, operation) in patch.iter().enumerate() {
        let operations = mend_one(&trial.value, operation, limits)?;
        // Nothing depends on the last one, so a patch of one operation needs no copy of the value.
        if index + 1 < patch.len() {
            operations.iter().try_for_each(|operation| trial.apply(operation)).ok()?;
        }
        mended.extend(operations);
    }
    (mended != patch).then_some(mended)
}

fn mend_one(
    value: &Value,
    operation: &PatchOperation,
    limits: &Limits,
) -> Option<Vec<PatchOperation>> {
    let is_missing = value.pointer(operation.path().as_str()).is_none();
    let (path, written) = match operation {
        PatchOperation::Remove(_) if is_missing => return Some(Vec::new()),
        PatchOperation::Add(AddOperation { path, value })
        | PatchOperation::Replace(ReplaceOperation { path, value })
            if is_missing && path.count() <= limits.nesting() =>
        {
            (path, value.clone())
        }
        _ => return Some(vec![operation.clone()]),
    };
    // Climb to what exists, wrapping the value in the containers that the path names.
    let (mut path, mut written): (&Pointer, Value) = (path, written);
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
