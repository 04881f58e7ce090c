//! Editing a value in place, one operation at a time, so that the edits can be taken back.
//!
//! Nothing is copied for that, so a patch costs what it touches even if it fails. The operations are
//! those of RFC 6902, with the official client's differences: `test` compares numbers as floats,
//! removing the root leaves `null`, and what is copied or moved past the end of an array goes last.

use json_patch::jsonptr::{Pointer, PointerBuf};

use super::Skipped;
use super::operation::{Op, Operation};
use crate::event::{Limits, Violation, excerpt};
use crate::json::{Form, Node};

const NO_TARGET: &str = "path is invalid";
const NO_SOURCE: &str = "\"from\" path is invalid";

/// A value that is being patched. Dropping this takes the edits back, unless they were kept.
pub(super) struct Draft<'d> {
    root: &'d mut Node,
    limits: &'d Limits,
    edits: Vec<Edit>,
    /// The bytes that `copy` operations have added. A few of them could otherwise fill any memory.
    copied_bytes: usize,
}

/// What was done at a path, with what it takes to undo that.
enum Edit {
    Replaced {
        path: PointerBuf,
        old: Node,
    },
    Inserted {
        path: PointerBuf,
        at: usize,
    },
    /// If there is no `old` value, it was moved, and undoing the next edit brings it back.
    Removed {
        path: PointerBuf,
        at: usize,
        old: Option<Node>,
    },
}

impl<'d> Draft<'d> {
    pub fn new(root: &'d mut Node, limits: &'d Limits) -> Self {
        root.open();
        Self { root, limits, edits: Vec::new(), copied_bytes: 0 }
    }

    /// The value as it stands now.
    pub fn root(&self) -> &Node {
        self.root
    }

    /// Keeps the edits, unless they have made the value too large.
    pub fn keep(mut self) -> Result<(), Violation> {
        self.check_bytes(self.root.bytes())?;
        self.edits.clear();
        Ok(())
    }

    /// Applies one operation. One that fails changes nothing.
    pub fn apply(&mut self, Operation { op, path }: &Operation) -> Result<(), Skipped> {
        let outcome = match op {
            Op::Add(value) => {
                self.check_nesting(path, value)?;
                self.add(path, value.clone()).or(Err(NO_TARGET))
            }
            Op::Replace(value) => {
                self.check_nesting(path, value)?;
                self.replace(path, value.clone())
            }
            Op::Test(expected) => match self.root.get(path) {
                Some(found) if found.equals(expected, Form::JavaScript) => Ok(()),
                Some(_) => Err("value did not match"),
                None => Err(NO_TARGET),
            },
            Op::Remove if path.is_root() => self.replace(path, Node::null()),
            Op::Remove => self.remove(path),
            Op::Move { from } if path.starts_with(from) && path != from => {
                Err("cannot move the value inside itself")
            }
            Op::Copy { from } | Op::Move { from } => match self.root.get(from) {
                Some(value) if matches!(op, Op::Copy { .. }) => {
                    self.check_nesting(path, &value)?;
                    self.copied_bytes += value.bytes();
                    self.check_bytes(self.copied_bytes)?;
                    self.leniently(path, |draft, path| draft.add(path, value.clone()).is_ok())
                }
                Some(_) if path == from => Ok(()),
                Some(value) => {
                    self.check_nesting(path, &value)?;
                    self.leniently(path, |draft, path| draft.transfer(from, path))
                }
                None => Err(NO_SOURCE),
            },
        };
        outcome.map_err(|why| Skipped::PatchFailed(format!("{why} at {}", excerpt(path.as_str()))))
    }

    fn check_bytes(&self, bytes: usize) -> Result<(), Violation> {
        if bytes > self.limits.max_state_bytes {
            return Err(Violation::too_large("the state", self.limits.max_state_bytes));
        }
        Ok(())
    }

    fn check_nesting(&self, path: &Pointer, value: &Node) -> Result<(), Violation> {
        let limit = self.limits.nesting();
        if limit.checked_sub(path.count()).is_none_or(|room| value.nests_deeper(room)) {
            return Err(Violation::too_deep("the state", limit));
        }
        Ok(())
    }

    /// Tries to `place` a value at `path`, and then at the end of the array that `path` is past.
    fn leniently(
        &mut self,
        path: &Pointer,
        mut place: impl FnMut(&mut Self, &Pointer) -> bool,
    ) -> Result<(), &'static str> {
        let is_placed = place(self, path)
            || path.split_back().is_some_and(|(parent, last)| {
                last.decoded().parse::<u32>().is_ok()
                    && self.root.get(parent).is_some_and(|parent| parent.is_array())
                    && place(self, &parent.with_trailing_token("-"))
            });
        if is_placed { Ok(()) } else { Err(NO_TARGET) }
    }

    /// Hands `value` back if it has no place at `path`.
    fn add(&mut self, path: &Pointer, value: Node) -> Result<(), Node> {
        let Some((parent, last)) = path.split_back() else {
            let old = swap_root(self.root, value);
            self.edits.push(Edit::Replaced { path: path.to_buf(), old });
            return Ok(());
        };
        let edit = self.root.edit(parent, |container| {
            let path = path.to_buf();
            let mut at = container.end();
            if !container.is_object() {
                at = last.to_index().ok()?.for_len_incl(at).ok()?;
                container.insert(at, "", value.clone());
            } else if let Some(old) = container.set(&last.decoded(), value.clone()) {
                return Some(Edit::Replaced { path, old });
            }
            Some(Edit::Inserted { path, at })
        });
        self.edits.push(edit.ok_or(value)?);
        Ok(())
    }

    fn replace(&mut self, path: &Pointer, value: Node) -> Result<(), &'static str> {
        let old = swap(self.root, path, value).ok_or(NO_TARGET)?;
        self.edits.push(Edit::Replaced { path: path.to_buf(), old });
        Ok(())
    }

    fn remove(&mut self, path: &Pointer) -> Result<(), &'static str> {
        let (at, old) = take(self.root, path).ok_or(NO_TARGET)?;
        self.edits.push(Edit::Removed { path: path.to_buf(), at, old: Some(old) });
        Ok(())
    }

    /// Moves a value. No edit keeps a share of it, since a later operation inside it would then
    /// have to copy it.
    fn transfer(&mut self, from: &Pointer, path: &Pointer) -> bool {
        let Some((at, value)) = take(self.root, from) else { return false };
        self.edits.push(Edit::Removed { path: from.to_buf(), at, old: None });
        let Err(value) = self.add(path, value) else { return true };
        self.edits.pop();
        put_back(self.root, from, at, value);
        false
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let mut taken_out = None;
        while let Some(edit) = self.edits.pop() {
            match edit {
                Edit::Replaced { path, old } => taken_out = swap(self.root, &path, old),
                Edit::Inserted { path, at } => taken_out = take_inserted(self.root, &path, at),
                Edit::Removed { path, at, old } => {
                    if let Some(old) = old.or(taken_out.take()) {
                        put_back(self.root, &path, at, old);
                    }
                }
            }
        }
    }
}

/// Replaces the value at `path`, and returns the old one.
fn swap(root: &mut Node, path: &Pointer, value: Node) -> Option<Node> {
    let Some((parent, last)) = path.split_back() else { return Some(swap_root(root, value)) };
    root.edit(parent, |container| {
        Some(container.update(container.position(&last)?, |old| std::mem::replace(old, value)))
    })
}

fn swap_root(root: &mut Node, mut value: Node) -> Node {
    value.open();
    std::mem::replace(root, value)
}

/// Removes the value at `path`, and returns it with the position that it had.
fn take(root: &mut Node, path: &Pointer) -> Option<(usize, Node)> {
    let (parent, last) = path.split_back()?;
    root.edit(parent, |container| container.position(&last).map(|at| (at, container.remove(at))))
}

/// Removes a value that was inserted at the position `at`. Its path may end in `-`, which names no
/// member.
fn take_inserted(root: &mut Node, path: &Pointer, at: usize) -> Option<Node> {
    let (parent, last) = path.split_back()?;
    root.edit(parent, |container| Some(container.remove(container.position(&last).unwrap_or(at))))
}

fn put_back(root: &mut Node, path: &Pointer, at: usize, value: Node) {
    let Some((parent, last)) = path.split_back() else { return };
    root.edit(parent, |container| {
        container.insert(at, &last.decoded(), value);
        Some(())
    });
}
