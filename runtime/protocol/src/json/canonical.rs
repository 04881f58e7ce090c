//! Writing JSON just as a `serde_json::Value` would be written, without building that tree.
//!
//! *Canonical* text has no white space, one spelling for each string and number, and each key only
//! once in its object. As in JavaScript, a repeated key keeps its first place and its last value.

use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::scan::{closing_quote, quoted_len};
use super::unquote;

/// Which differences between two values the canonical text keeps.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Form {
    /// Keys stay in their order.
    Ordered,
    /// Keys are sorted.
    Sorted,
    /// Keys are sorted and every number is a float, so `1` and `1.0` become the same.
    JavaScript,
}

/// Writes the value that `deserializer` reads. `capacity` is a guess at the length of its text.
pub(super) fn write<'de, D: Deserializer<'de>>(
    deserializer: D,
    form: Form,
    capacity: usize,
) -> Result<String, D::Error> {
    let out = Vec::with_capacity(capacity);
    let mut writer = Writer { form, out, members: Vec::new() };
    deserializer.deserialize_any(&mut writer)?;
    String::from_utf8(writer.out).map_err(D::Error::custom)
}

struct Writer {
    form: Form,
    out: Vec<u8>,
    /// The members of the objects that have not been finished.
    members: Vec<Member>,
}

/// This is small, since an object may have a member for every eight bytes of its text.
#[derive(Clone, Copy)]
struct Member {
    /// Where the member begins in the output.
    start: u32,
    key_hash: u32,
}

impl Writer {
    fn scalar<E: Error>(&mut self, value: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(&mut self.out, &value).map_err(E::custom)
    }

    fn number<E: Error>(&mut self, exact: impl Serialize, float: f64) -> Result<(), E> {
        match self.form {
            // Adding zero turns -0 into 0.
            Form::JavaScript => self.scalar(float + 0.0),
            Form::Ordered | Form::Sorted => self.scalar(exact),
        }
    }

    /// Ends an array or an object, each of whose members has a comma after it.
    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    /// Whether the members from `first` on have to be written again.
    fn needs_arranging(&mut self, first: usize) -> bool {
        let members = &mut self.members[first..];
        if self.form != Form::Ordered {
            return members.len() > 1;
        }
        let key = |member: &Member| {
            let text = &self.out[member.start as usize..];
            &text[..closing_quote(text).unwrap_or_default()]
        };
        let compare = |left: &Member, right: &Member| {
            left.key_hash.cmp(&right.key_hash).then_with(|| key(left).cmp(key(right)))
        };
        members.sort_unstable_by(compare);
        members.windows(2).any(|pair| compare(&pair[0], &pair[1]).is_eq())
    }

    /// Writes the members from `first` on again, with each key once and in the form's order.
    fn arrange(&mut self, first: usize) -> Result<(), std::str::Utf8Error> {
        let mut starts = Vec::from_iter(self.members[first..].iter().map(|one| one.start as usize));
        starts.sort_unstable();
        let written = self.out.split_off(starts[0]);
        let written = str::from_utf8(&written)?;
        let member = |index: usize| {
            let end = starts.get(index + 1).map_or(written.len(), |next| next - starts[0]);
            &written[starts[index] - starts[0]..end]
        };
        let key = |&index: &usize| unquote(&member(index)[..quoted_len(member(index))]);
        let mut by_key: Vec<usize> = (0..starts.len()).collect();
        by_key.sort_by_key(key);
        let mut repeats: Vec<&[usize]> =
            by_key.chunk_by(|left, right| key(left) == key(right)).collect();
        if self.form == Form::Ordered {
            repeats.sort_unstable_by_key(|repeats| repeats[0]);
        }
        for &last in repeats.into_iter().filter_map(<[usize]>::last) {
            self.out.extend_from_slice(member(last).as_bytes());
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Writer {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Writer {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_none<E: Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.number(value, value as f64)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.number(value, value as f64)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.number(value, value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        self.out.push(b'[');
        while elements.next_element_seed(&mut *self)?.is_some() {
            self.out.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        self.out.push(b'{');
        let first = self.members.len();
        let mut start = self.out.len();
        while members.next_key_seed(&mut *self)?.is_some() {
            if self.out[start] != b'"' {
                return Err(A::Error::custom("a key must be a string"));
            }
            let key_hash = xxh3_64(&self.out[start..]) as u32;
            self.members
                .push(Member { start: start.try_into().map_err(A::Error::custom)?, key_hash });
            self.out.push(b':');
            members.next_value_seed(&mut *self)?;
            self.out.push(b',');
            start = self.out.len();
        }
        if self.needs_arranging(first) {
            self.arrange(first).map_err(A::Error::custom)?;
        }
        self.members.truncate(first);
        self.close(b'}');
        Ok(())
    }
}
