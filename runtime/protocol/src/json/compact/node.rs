//! One JSON value, as text or opened. A clone shares everything until one of the two is edited.

use std::borrow::Cow;
use std::sync::Arc;

use json_patch::jsonptr::Pointer;

use super::container::SMALL_BYTES;
use super::{Container, block_bytes};
use crate::json::scan::Extent;
use crate::json::{self, Form};

/// A container of up to this size goes back to being text if it takes more than [`MAX_OVERHEAD`]
/// times its length, as deep nesting can make it. A larger one cannot nest deeply enough for that.
const CLOSABLE_BYTES: usize = 16 << 10;
const MAX_OVERHEAD: usize = 4;
/// What an `Arc` keeps beside its value.
const ARC_BYTES: usize = 2 * size_of::<usize>();

#[derive(Debug, Clone)]
pub(crate) enum Node {
    /// Canonical text.
    Text(Arc<String>),
    Open(Arc<Container>),
}

impl Node {
    /// Reads JSON as [`json::decode`] does. The caller must have checked the nesting.
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        json::canonical(json, Form::Ordered).map(Self::from_canonical)
    }

    pub fn from_canonical(mut text: String) -> Self {
        if text.len() > SMALL_BYTES {
            text.shrink_to_fit();
        }
        Self::Text(Arc::new(text))
    }

    pub fn null() -> Self {
        Self::from_canonical("null".into())
    }

    pub fn string(text: &str) -> Self {
        Self::from_canonical(json::quote(text))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Text(text) if **text == "null")
    }

    pub fn is_object(&self) -> bool {
        match self {
            Self::Text(text) => text.starts_with('{'),
            Self::Open(container) => container.is_object(),
        }
    }

    pub fn is_empty_object(&self) -> bool {
        self.is_object() && self.bytes() == "{}".len()
    }

    pub fn is_array(&self) -> bool {
        match self {
            Self::Text(text) => text.starts_with('['),
            Self::Open(container) => !container.is_object(),
        }
    }

    /// The value, decoded, if it is a string.
    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Text(text) => json::unquote(text),
            Self::Open(_) => None,
        }
    }

    /// The length of [`Self::text`].
    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Open(container) => container.bytes(),
        }
    }

    /// The memory that the value holds. What it shares with another counts for both.
    pub fn heap_bytes(&self) -> usize {
        let (own, held) = match self {
            Self::Text(text) => (size_of::<String>(), block_bytes(text.capacity())),
            Self::Open(container) => (size_of::<Container>(), container.heap_bytes()),
        };
        block_bytes(ARC_BYTES + own) + held
    }

    /// Whether arrays and objects nest more than `limit` deep in the value.
    pub fn nests_deeper(&self, limit: usize) -> bool {
        self.depth_bound() > limit && json::nests_deeper(&self.text(), limit)
    }

    pub(super) fn depth_bound(&self) -> usize {
        match self {
            Self::Text(text) if !text.starts_with(['[', '{']) => 0,
            Self::Text(text) => Extent::of(text, usize::MAX).map_or(0, |extent| extent.depth),
            Self::Open(container) => container.depth_bound(),
        }
    }

    /// The value's canonical JSON.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.as_str().into(),
            Self::Open(container) => {
                let mut text = String::with_capacity(container.bytes());
                container.write(&mut text);
                text.into()
            }
        }
    }

    pub(super) fn write(&self, out: &mut String) {
        match self {
            Self::Text(text) => out.push_str(text),
            Self::Open(container) => container.write(out),
        }
    }

    /// Whether the two values are the same but for what `form` leaves out.
    pub fn equals(&self, other: &Self, form: Form) -> bool {
        // No spelling of a number is eight times as long as another. This check keeps a comparison
        // with a short value from costing a long one.
        if self.bytes().max(other.bytes()) / 8 > self.bytes().min(other.bytes()) {
            return false;
        }
        let own = self.text();
        let other = other.text();
        own == other || json::canonical(&own, form).ok() == json::canonical(&other, form).ok()
    }

    /// The members, if the value is an array or an object. Text is read anew for each call.
    pub fn container(&self) -> Option<Arc<Container>> {
        match self {
            Self::Text(text) => {
                text.starts_with(['[', '{']).then(|| Container::read(text).0.into())
            }
            Self::Open(container) => Some(container.clone()),
        }
    }

    /// The members, if the value is an object.
    pub fn object(&self) -> Option<Arc<Container>> {
        self.is_object().then(|| self.container()).flatten()
    }

    /// Opens the value if it is an array or an object, and leaves it open.
    pub fn open(&mut self) {
        if let Self::Text(_) = self
            && let Some(container) = self.container()
        {
            *self = Self::Open(container);
        }
    }

    /// Opens the value, and returns its members for editing.
    pub fn container_mut(&mut self) -> Option<&mut Container> {
        self.open();
        match self {
            Self::Text(_) => None,
            Self::Open(container) => Some(Arc::make_mut(container)),
        }
    }

    /// Gives a large value the form in which a container keeps it.
    pub(super) fn settle(&mut self) {
        self.open();
        if let Self::Open(container) = self
            && container.bytes() <= CLOSABLE_BYTES
            && container.heap_bytes() > MAX_OVERHEAD * container.bytes()
        {
            *self = Self::from_canonical(self.text().into_owned());
        }
    }

    /// The value at `path`.
    pub fn get(&self, path: &Pointer) -> Option<Self> {
        path.tokens().try_fold(self.clone(), |node, token| {
            let container = node.container()?;
            Some(container.value(container.position(&token)?))
        })
    }

    /// Lets `change` edit the array or object at `path`. Returns `None` if there is none.
    pub fn edit<T>(
        &mut self,
        path: &Pointer,
        change: impl FnOnce(&mut Container) -> Option<T>,
    ) -> Option<T> {
        let container = self.container_mut()?;
        let Some((token, rest)) = path.split_front() else { return change(container) };
        container.update(container.position(&token)?, |member| member.edit(rest, change))
    }
}

impl From<Container> for Node {
    fn from(container: Container) -> Self {
        Self::Open(Arc::new(container))
    }
}
