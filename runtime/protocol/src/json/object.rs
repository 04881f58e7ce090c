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
        let mut deserializer = serde_json::Deserializer::from_str(text);
        deserializer.deserialize_map(Members(&mut object))?;
        deserializer.end()?;
        Ok(object)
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
        let mut json = String::from("{");
        for (key, value) in self.iter() {
            if json.len() > 1 {
                json.push(',');
            }
            json.extend([&quote(key), ":", value]);
        }
        json + "}"
    }
}

struct Members<'o, 'a>(&'o mut Object<'a>);

impl<'a> Visitor<'a> for Members<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Key(key), value)) = map.next_entry::<Key<'a>, &'a RawValue>()? {
            self.0.members.push((key, value.get().into()));
        }
        Ok(())
    }
}
