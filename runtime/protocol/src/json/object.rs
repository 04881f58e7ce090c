//! A JSON object whose members can be read and replaced while their values stay text.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{flat, quote, unquote};

/// The members of a JSON object, in order, each value as JSON text.
#[derive(Debug, Clone, Default)]
pub(crate) struct Object<'a> {
    members: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

impl<'a> Object<'a> {
    pub fn parse(text: &'a str) -> serde_json::Result<Self> {
        let mut object = Self { members: Vec::with_capacity(6) };
        if flat::read_object(text, |key, value| object.members.push((key.into(), value.into()))) {
            return Ok(object);
        }
        object.members.clear();
        object.read_members(text, |_| true)
    }

    /// Parses only the members whose keys `is_kept` accepts. An object may have millions of short
    /// ones, and each that is kept takes 48 bytes.
    pub fn parse_some(
        text: &'a str,
        is_kept: impl FnMut(&str) -> bool,
    ) -> serde_json::Result<Self> {
        Self::default().read_members(text, is_kept)
    }

    /// Parses an object, but keeps at most one member more than `limit`.
    pub fn parse_up_to(text: &'a str, limit: usize) -> serde_json::Result<Self> {
        if text.len() <= limit {
            return Self::parse(text);
        }
        let mut kept = 0..=limit;
        Self::parse_some(text, |_| kept.next().is_some())
    }

    fn read_members(
        mut self,
        text: &'a str,
        is_kept: impl FnMut(&str) -> bool,
    ) -> serde_json::Result<Self> {
        let mut deserializer = serde_json::Deserializer::from_str(text);
        deserializer.deserialize_map(Members { object: &mut self, is_kept })?;
        deserializer.end()?;
        Ok(self)
    }

    /// Returns a member's value as JSON text. As in JavaScript, the last of two equal keys counts.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        self.members.iter().rev().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    /// Returns a string member, decoded, that borrows the parsed text and so may outlive the
    /// object. A member that was set after parsing is not found.
    pub fn parsed_text(&self, name: &str) -> Option<Cow<'a, str>> {
        match self.members.iter().rev().find(|(key, _)| key == name)? {
            (_, Cow::Borrowed(value)) => unquote(value),
            (_, Cow::Owned(_)) => None,
        }
    }

    /// Returns the same as [`Self::get`], but treats `null` as absent.
    #[inline]
    pub fn present(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| *value != "null")
    }

    /// Returns a member's value, decoded, if it is a string.
    #[inline]
    pub fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        unquote(self.get(name)?)
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.members.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn set(&mut self, name: &'a str, json: impl Into<Cow<'a, str>>) {
        match self.members.iter_mut().rev().find(|(key, _)| key == name) {
            Some((_, value)) => *value = json.into(),
            None => self.members.push((name.into(), json.into())),
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.retain(|key| key != name);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.members.retain(|(key, _)| keep(key));
    }

    /// Keeps only the last of equal keys, because JSON parsers differ on which one counts.
    pub fn drop_repeated_keys(&mut self) {
        let mut seen = foldhash::HashSet::default();
        self.members.reverse();
        self.members.retain(|(key, _)| seen.insert(key.clone()));
        self.members.reverse();
    }

    pub fn with(mut self, name: &'a str, json: impl Into<Cow<'a, str>>) -> Self {
        self.set(name, json);
        self
    }

    /// Adds a member whose name the object does not have yet.
    pub fn and(mut self, name: &'a str, json: impl Into<Cow<'a, str>>) -> Self {
        self.members.push((name.into(), json.into()));
        self
    }

    /// Sets a member to `text` as a JSON string. [`Self::with`] takes a value that is JSON already.
    pub fn with_text(self, name: &'a str, text: &str) -> Self {
        self.with(name, quote(text))
    }

    pub fn with_some_text(self, name: &'a str, text: Option<&str>) -> Self {
        match text {
            Some(text) => self.with_text(name, text),
            None => self,
        }
    }

    /// Copies the members called `names` from `source`, except those that are absent or `null`.
    pub fn with_copies(mut self, source: &'a Object<'_>, names: &[&'a str]) -> Self {
        for name in names {
            if let Some(value) = source.present(name) {
                self.set(name, value);
            }
        }
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.remove(name);
        self
    }

    pub fn into_owned(self) -> Object<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        Object {
            members: self.members.into_iter().map(|(key, value)| (own(key), own(value))).collect(),
        }
    }

    pub fn to_json(&self) -> String {
        // The room is reserved first, since growing would copy each large value again.
        let bytes: usize = self.iter().map(|(key, value)| key.len() + value.len() + 4).sum();
        let mut json = String::with_capacity(bytes + 2);
        json.push('{');
        for (key, value) in self.iter() {
            if json.len() > 1 {
                json.push(',');
            }
            json.extend([&quote(key), ":", value]);
        }
        json + "}"
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Object<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(members: I) -> Self {
        Self { members: members.into_iter().map(|(key, json)| (key.into(), json.into())).collect() }
    }
}

impl<'a> IntoIterator for Object<'a> {
    type Item = (Cow<'a, str>, Cow<'a, str>);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.members.into_iter()
    }
}

struct Members<'o, 'a, F> {
    object: &'o mut Object<'a>,
    is_kept: F,
}

impl<'a, F: FnMut(&str) -> bool> Visitor<'a> for Members<'_, 'a, F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Key(key), value)) = map.next_entry::<Key<'a>, &'a RawValue>()? {
            if (self.is_kept)(&key) {
                self.object.members.push((key, value.get().into()));
            }
        }
        Ok(())
    }
}
