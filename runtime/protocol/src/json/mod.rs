//! One level of a JSON value at a time, with everything below it left as the text it came in.
//!
//! This is what keeps large numbers, key order and half surrogate pairs intact when a neighbouring
//! field has to change. Every `&str` that these functions take or give is valid JSON text.

pub(crate) mod flat;
pub(crate) mod surrogates;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// The members of a JSON object, in order, each value as JSON text.
#[derive(Debug, Clone, Default)]
pub(crate) struct Object<'a> {
    members: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

impl<'a> Object<'a> {
    pub fn parse(text: &'a str) -> serde_json::Result<Self> {
        let mut object = Self { members: Vec::with_capacity(6) };
        if flat::read_object(text, |key, value| object.members.push((key.into(), value.into())))
            .is_some()
        {
            return Ok(object);
        }
        object.members.clear();
        let mut deserializer = serde_json::Deserializer::from_str(text);
        deserializer.deserialize_map(Members(&mut object))?;
        deserializer.end()?;
        Ok(object)
    }

    /// The value as JSON text. As in JavaScript, the last of two equal keys counts.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        self.members.iter().rev().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    /// The value, decoded, if it is a string as it was parsed. It may outlive the object.
    pub fn parsed_text(&self, name: &str) -> Option<Cow<'a, str>> {
        match self.members.iter().rev().find(|(key, _)| key == name)? {
            (_, Cow::Borrowed(value)) => unquote(value),
            (_, Cow::Owned(_)) => None,
        }
    }

    /// As [`Self::get`], with `null` read as absent.
    #[inline]
    pub fn present(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| *value != "null")
    }

    /// The value, decoded, if it is a string.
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

    /// Leaves only the last of equal keys. Readers differ on which of them counts.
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

    pub fn with_text(self, name: &'a str, text: &str) -> Self {
        self.with(name, quote(text))
    }

    pub fn with_some_text(self, name: &'a str, text: Option<&str>) -> Self {
        match text {
            Some(text) => self.with_text(name, text),
            None => self,
        }
    }

    /// Takes over those of `names` that `source` has a value for.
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

/// The elements of an array, each as JSON text.
pub(crate) fn elements(json: &str) -> Option<Vec<&str>> {
    let elements: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    Some(elements.into_iter().map(RawValue::get).collect())
}

/// The objects in an array, if there is one.
pub(crate) fn objects(json: Option<&str>) -> impl Iterator<Item = Object<'_>> {
    json.and_then(elements).into_iter().flatten().filter_map(|element| Object::parse(element).ok())
}

/// An array of elements that are JSON text already.
pub(crate) fn array(elements: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut json = String::from("[");
    for element in elements {
        if json.len() > 1 {
            json.push(',');
        }
        json.push_str(element.as_ref());
    }
    json + "]"
}

pub(crate) fn quote(text: &str) -> String {
    encode(text)
}

/// The text of a JSON string. Half a surrogate pair becomes U+FFFD.
#[inline]
pub(crate) fn unquote(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    if flat::plain_len(inner.as_bytes()) == inner.len() {
        return Some(inner.into());
    }
    decode::<String>(json).ok().map(Cow::Owned)
}

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> String {
    serde_json::to_string(value).expect("protocol values have string keys and no failing parts")
}

/// Builds a value from text whose nesting has been checked, as JavaScript reads it: the last of two
/// equal keys counts, and a number too large for a float is written `null`. Half a surrogate pair
/// becomes U+FFFD.
pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    fn read<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
        let mut deserializer = serde_json::Deserializer::from_str(json);
        deserializer.disable_recursion_limit();
        T::deserialize(&mut deserializer)
    }
    // serde_json takes an object with this key for something else, so the key gets a second `$`.
    const RESERVED_KEY: &str = "\"$serde_json::private::RawValue\":";
    let mut json = surrogates::replace_lone(json);
    if json.contains(RESERVED_KEY) {
        json = json.replace(RESERVED_KEY, &RESERVED_KEY.replace('$', "$$")).into();
    }
    read(&json).or_else(|_| {
        T::deserialize(read::<Value>(without_huge_numbers(&json).as_deref().unwrap_or(&json))?)
    })
}

fn without_huge_numbers(json: &str) -> Option<String> {
    let (mut replaced, mut copied, mut start) = (String::new(), 0, None);
    for (at, byte) in outside_strings(json.as_bytes()).chain([(json.len(), b' ')]) {
        if matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E') {
            start.get_or_insert(at);
        } else if let Some(start) = start.take()
            && json[start..at].parse().is_ok_and(f64::is_infinite)
        {
            replaced.extend([&json[copied..start], "null"]);
            copied = at;
        }
    }
    (copied > 0).then(|| replaced + &json[copied..])
}

/// Whether `text` is exactly one JSON value.
pub(crate) fn is_whole(text: &str) -> bool {
    // Arguments in mid-stream are asked about again and again, and their end mostly tells.
    let is_cut_off = text.starts_with('{') && !text.trim_end().ends_with('}');
    !is_cut_off && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Whether arrays and objects nest more than `limit` deep.
pub(crate) fn nests_deeper(json: &str, limit: usize) -> bool {
    // Each level takes two brackets, so most events are too short to need a look.
    if json.len() <= 2 * limit || memchr::memchr2_iter(b'{', b'[', json.as_bytes()).count() <= limit
    {
        return false;
    }
    let mut depth = 0_usize;
    outside_strings(json.as_bytes()).any(|(_, byte)| {
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > limit
    })
}

/// The bytes of `json` that are not part of a string, with their positions.
pub(crate) fn outside_strings(json: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let (mut in_string, mut escaped) = (false, false);
    json.iter().copied().enumerate().filter(move |&(_, byte)| {
        let was_in_string = in_string;
        if byte == b'"' && !escaped {
            in_string = !in_string;
        }
        escaped = in_string && byte == b'\\' && !escaped;
        !was_in_string && !in_string
    })
}

/// Whether two names differ at most in letter case, underscores and hyphens.
pub(crate) fn spelled_alike(left: &str, right: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !b"_-".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    letters(left).eq(letters(right))
}

/// Replaces the `NaN` and `Infinity` that Python writes. `stand_in` is given each one's length.
pub(crate) fn replace_non_finite(text: &str, stand_in: impl Fn(usize) -> String) -> Cow<'_, str> {
    let mut spans: Vec<Range<usize>> = Vec::new();
    for (at, _) in outside_strings(text.as_bytes()) {
        let rest = &text.as_bytes()[at..];
        let word = ["NaN", "-Infinity", "Infinity"]
            .into_iter()
            .find(|word| rest.starts_with(word.as_bytes()));
        if let Some(word) = word.filter(|_| spans.last().is_none_or(|last| last.end <= at)) {
            spans.push(at..at + word.len());
        }
    }
    if spans.is_empty() {
        return text.into();
    }
    let (mut replaced, mut copied) = (String::with_capacity(text.len()), 0);
    for span in spans {
        replaced.extend([&text[copied..span.start], &stand_in(span.len())]);
        copied = span.end;
    }
    (replaced + &text[copied..]).into()
}

pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}
