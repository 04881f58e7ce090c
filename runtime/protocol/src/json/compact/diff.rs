//! The JSON Patch that turns one value into another. Arrays are compared position by position.

use json_patch::jsonptr::PointerBuf;

use super::{Container, Node};
use crate::json;

/// Returns the patch from `base` to `next`, if it is empty or shorter than `max_bytes`.
pub(crate) fn diff(base: &Node, next: &Node, max_bytes: usize) -> Option<String> {
    let mut diff = Diff { path: PointerBuf::new(), patch: String::from("["), max_bytes };
    diff.values(base, next)?;
    Some(diff.patch + "]")
}

/// Each method returns `None` once the patch has become too long.
struct Diff {
    path: PointerBuf,
    patch: String,
    max_bytes: usize,
}

impl Diff {
    fn values(&mut self, base: &Node, next: &Node) -> Option<()> {
        if matches!((base, next), (Node::Text(base), Node::Text(next)) if base == next) {
            Some(())
        } else if base.is_object() && next.is_object() {
            self.objects(&*base.container()?, &*next.container()?)
        } else if base.is_array() && next.is_array() {
            self.arrays(&*base.container()?, &*next.container()?)
        } else {
            self.write("replace", Some(next))
        }
    }

    fn objects(&mut self, base: &Container, next: &Container) -> Option<()> {
        for (key, value) in next.members() {
            self.member(&key, base.get(&key), Some(value))?;
        }
        for (key, value) in base.members().filter(|(key, _)| next.find(key).is_none()) {
            self.member(&key, Some(value), None)?;
        }
        Some(())
    }

    fn arrays(&mut self, base: &Container, next: &Container) -> Option<()> {
        let mut old = base.members().map(|(_, value)| value);
        let mut number = itoa::Buffer::new();
        for (index, (_, value)) in next.members().enumerate() {
            self.member(number.format(index), old.next(), Some(value))?;
        }
        for value in old {
            self.member(number.format(next.end()), Some(value), None)?;
        }
        Some(())
    }

    fn member(&mut self, key: &str, base: Option<Node>, next: Option<Node>) -> Option<()> {
        self.path.push_back(key);
        match (base, next) {
            (Some(base), Some(next)) => self.values(&base, &next)?,
            (None, added) => self.write("add", added.as_ref())?,
            (Some(_), None) => self.write("remove", None)?,
        }
        self.path.pop_back();
        Some(())
    }

    fn write(&mut self, op: &str, value: Option<&Node>) -> Option<()> {
        let patch = &mut self.patch;
        if patch.len() > 1 {
            patch.push(',');
        }
        patch.extend([r#"{"op":""#, op, r#"","path":"#, &json::quote(self.path.as_str())]);
        if let Some(value) = value {
            patch.push_str(r#","value":"#);
            value.write(patch);
        }
        patch.push('}');
        (patch.len() + "]".len() < self.max_bytes).then_some(())
    }
}
