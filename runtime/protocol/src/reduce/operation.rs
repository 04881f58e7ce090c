//! One operation of a JSON Patch, read from text and written back without a tree of its value.

use json_patch::jsonptr::{Pointer, PointerBuf};

use crate::json::{self, Node, Object};

#[derive(Debug, Clone)]
pub(super) struct Operation {
    pub op: Op,
    pub path: PointerBuf,
}

#[derive(Debug, Clone)]
pub(super) enum Op {
    Add(Node),
    Replace(Node),
    Test(Node),
    Remove,
    Copy { from: PointerBuf },
    Move { from: PointerBuf },
}

impl Operation {
    /// Reads a patch whose nesting has been checked. Returns `None` if an operation is malformed or
    /// unknown.
    pub fn read_all(patch: &str) -> Option<Vec<Self>> {
        json::elements(patch)?.into_iter().map(Self::read).collect()
    }

    fn read(json: &str) -> Option<Self> {
        let fields = Object::parse(json).ok()?;
        let pointer = |name| PointerBuf::parse(fields.text(name)?.into_owned()).ok();
        let value = || Node::parse(fields.get("value")?).ok();
        let op = match &*fields.text("op")? {
            "add" => Op::Add(value()?),
            "replace" => Op::Replace(value()?),
            "test" => Op::Test(value()?),
            "remove" => Op::Remove,
            "copy" => Op::Copy { from: pointer("from")? },
            "move" => Op::Move { from: pointer("from")? },
            _ => return None,
        };
        Some(Self { op, path: pointer("path")? })
    }

    pub fn to_json(&self) -> String {
        let named = |op| Object::default().with_text("op", op);
        let with_path = |object: Object<'static>| object.with_text("path", self.path.as_str());
        let object = match &self.op {
            Op::Add(value) => with_path(named("add")).with("value", value.text()),
            Op::Replace(value) => with_path(named("replace")).with("value", value.text()),
            Op::Test(value) => with_path(named("test")).with("value", value.text()),
            Op::Remove => with_path(named("remove")),
            Op::Copy { from } => with_path(named("copy").with_text("from", from.as_str())),
            Op::Move { from } => with_path(named("move").with_text("from", from.as_str())),
        };
        object.to_json()
    }

    /// Whether the operation goes through a JavaScript prototype. The official client then fails
    /// its whole patch.
    pub fn is_banned(&self) -> bool {
        let is_banned = |path: &Pointer| {
            let path = path.as_str();
            let keys = || path.split('/');
            path.contains("proto")
                && keys()
                    .zip(keys().skip(1))
                    .any(|pair| matches!(pair, (_, "__proto__") | ("constructor", "prototype")))
        };
        is_banned(&self.path)
            || matches!(&self.op, Op::Copy { from } | Op::Move { from } if is_banned(from))
    }
}
