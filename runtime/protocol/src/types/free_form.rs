//! The values whose shape the protocol leaves open: state, activities, metadata and the like.
//!
//! A tree of [`Value`]s can take 36 times the memory of its JSON, so these types keep the text. They
//! build the tree only for code that dereferences them, which a hub's own code must never do.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Map, Value};
use crate::json::{self, Container, Form, Node, block_bytes};

/// Any JSON value, kept in about as much memory as its text.
///
/// Use it as a [`Value`], to which it dereferences. The first such use builds the tree. Cloning,
/// comparing, printing and serializing do not.
pub struct Json(Box<Forms>);

/// At least one of the two is there.
struct Forms {
    /// This is dropped when the tree is lent out for editing.
    node: Option<Node>,
    tree: OnceLock<Box<Value>>,
}

/// A JSON object with free keys, kept as [`Json`] keeps a value. It dereferences to a [`Map`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(transparent)]
pub struct JsonMap(pub(crate) Json);

impl Json {
    /// The value's JSON, with no white space.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.0.node {
            Some(node) => node.text(),
            None => json::encode(&**self).into(),
        }
    }

    /// Whether the value is `null`. This builds no tree, and neither do the next four methods.
    pub fn is_null(&self) -> bool {
        self.node().is_null()
    }

    /// Whether the value is an object.
    pub fn is_object(&self) -> bool {
        self.node().is_object()
    }

    /// The member `key`, if the value is an object that has it.
    pub fn member(&self, key: &str) -> Option<Self> {
        self.node().object()?.get(key).map(Self::from)
    }

    /// Sets a member. A value that is not an object first becomes an empty one.
    pub fn set_member(&mut self, key: &str, value: impl Into<Self>) {
        self.edit(Container::object(), |object| object.set(key, value.into().node()));
    }

    /// Adds an element, and returns the new length. A value that is not an array first becomes an
    /// empty one.
    pub fn push(&mut self, element: impl Into<Self>) -> usize {
        self.edit(Container::array(), |array| {
            array.insert(array.end(), "", element.into().node());
            array.end()
        })
    }

    /// Returns the value as a tree.
    pub fn into_value(mut self) -> Value {
        self.take()
    }

    pub(crate) fn node(&self) -> Node {
        self.0.node.clone().unwrap_or_else(|| Node::from_canonical(self.text().into_owned()))
    }

    /// Lends the value out for editing, and hands over the tree if one has been built.
    pub(crate) fn node_mut(&mut self) -> (&mut Node, Option<Value>) {
        let Forms { node, tree } = &mut *self.0;
        let tree = tree.take().map(|tree| *tree);
        (node.get_or_insert_with(|| Node::from_canonical(json::encode(&tree))), tree)
    }

    /// Lets `change` edit the members, or those of `empty` if the value is of another kind.
    fn edit<T>(&mut self, mut empty: Container, change: impl FnOnce(&mut Container) -> T) -> T {
        let node = self.node_mut().0;
        match node.container_mut().filter(|held| held.is_object() == empty.is_object()) {
            Some(held) => change(held),
            None => {
                let result = change(&mut empty);
                *node = empty.into();
                result
            }
        }
    }

    /// Takes back the `tree` from [`Self::node_mut`], which must have been given the same edits.
    pub(crate) fn restore_tree(&mut self, tree: Value) {
        self.0.tree = Box::new(tree).into();
    }

    /// The memory that the value holds, apart from a tree that someone has asked for.
    pub(crate) fn heap_bytes(&self) -> usize {
        block_bytes(size_of::<Forms>()) + self.0.node.as_ref().map_or(0, Node::heap_bytes)
    }

    pub(crate) fn empty_object() -> Self {
        Node::from_canonical("{}".into()).into()
    }
}

impl Default for Json {
    fn default() -> Self {
        Node::null().into()
    }
}

impl Clone for Json {
    fn clone(&self) -> Self {
        self.node().into()
    }
}

impl Deref for Json {
    type Target = Value;

    fn deref(&self) -> &Value {
        let read = |node: &Node| json::decode(&node.text()).ok();
        self.0.tree.get_or_init(|| self.0.node.as_ref().and_then(read).unwrap_or_default())
    }
}

impl DerefMut for Json {
    fn deref_mut(&mut self) -> &mut Value {
        let _build: &Value = self;
        self.0.node = None;
        self.0.tree.get_mut().expect("dereferencing has built the tree")
    }
}

impl From<Node> for Json {
    fn from(node: Node) -> Self {
        Self(Box::new(Forms { node: Some(node), tree: OnceLock::new() }))
    }
}

impl From<Container> for Json {
    fn from(container: Container) -> Self {
        Node::from(container).into()
    }
}

impl<T: Into<Value>> From<T> for Json {
    fn from(value: T) -> Self {
        Node::from_canonical(json::encode(&value.into())).into()
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.node().equals(&other.node(), Form::Sorted)
    }
}

impl PartialEq<Value> for Json {
    fn eq(&self, other: &Value) -> bool {
        self.node().equals(&Node::from_canonical(json::encode(other)), Form::Sorted)
    }
}

impl PartialEq<Json> for Value {
    fn eq(&self, other: &Json) -> bool {
        other == self
    }
}

impl fmt::Display for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_transcode::transcode(&mut json::deserializer(&self.text()), serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        json::canonical_from(deserializer).map(|text| Node::from_canonical(text).into())
    }
}

impl JsonMap {
    /// The member `key`. This builds no tree.
    pub fn member(&self, key: &str) -> Option<Json> {
        self.0.member(key)
    }
}

impl Deref for JsonMap {
    type Target = Map;

    fn deref(&self) -> &Map {
        self.0.as_object().expect("only an object is made into a JsonMap")
    }
}

impl DerefMut for JsonMap {
    fn deref_mut(&mut self) -> &mut Map {
        self.0.as_object_mut().expect("only an object is made into a JsonMap")
    }
}

impl From<Map> for JsonMap {
    fn from(map: Map) -> Self {
        Self(map.into())
    }
}

impl<'de> Deserialize<'de> for JsonMap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Json::deserialize(deserializer)?;
        if json.is_object() {
            Ok(Self(json))
        } else {
            Err(serde::de::Error::custom("expected an object"))
        }
    }
}
