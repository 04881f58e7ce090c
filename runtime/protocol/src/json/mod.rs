//! Reading and editing JSON one level at a time. Everything below that level stays the text that it
//! came in.
//!
//! This keeps large numbers, key order and halves of surrogate pairs intact when a neighbouring
//! field has to change. A parameter called `json` is valid JSON text; one called `text` may be
//! anything.
//!
//! | File | Job |
//! | --- | --- |
//! | `object` | [`Object`], the members of one object |
//! | `flat` | A fast parser for objects that hold only strings and whole numbers |
//! | `scan` | Walking over JSON text without parsing it: lengths, nesting, `NaN`, huge numbers |
//! | `canonical` | Writing a value with one spelling for each part of it |
//! | `compact` | [`Node`], a value that can be edited and takes little more memory than its text |
//! | `surrogates` | Halves of UTF-16 surrogate pairs in JSON strings |

mod canonical;
mod compact;
pub(crate) mod flat;
mod object;
mod scan;
pub(crate) mod surrogates;

use std::borrow::Cow;

pub(crate) use canonical::Form;
pub(crate) use compact::{Container, Node, block_bytes, diff};
pub(crate) use object::Object;
use scan::without_huge_numbers;
pub(crate) use scan::{nests_deeper, replace_non_finite};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserializer, Serialize};
use serde_json::de::StrRead;
use serde_json::value::RawValue;

/// Returns the elements of an array, each as JSON text.
pub(crate) fn elements(json: &str) -> Option<Vec<&str>> {
    let elements: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    Some(elements.into_iter().map(RawValue::get).collect())
}

/// Counts the elements of an array, which takes no memory.
pub(crate) fn count_elements(json: &str) -> Option<usize> {
    serde_json::from_str::<Vec<IgnoredAny>>(json).ok().map(|elements| elements.len())
}

/// Splits JSON values that follow one another, as in NDJSON or in what `jq` prints.
pub(crate) fn values(text: &str) -> serde_json::Result<Vec<&str>> {
    let values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    values.map(|value| value.map(RawValue::get)).collect()
}

/// Iterates over the objects in an array. Anything that is not an array yields nothing.
pub(crate) fn objects(json: Option<&str>) -> impl Iterator<Item = Object<'_>> {
    json.and_then(elements).into_iter().flatten().filter_map(|element| Object::parse(element).ok())
}

/// Writes an array of elements that are JSON text already.
pub(crate) fn array(elements: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut json = String::from("[");
    for element in elements {
        if json.len() > 1 {
            json.push(',');
        }
        // The extra byte spares a long last element from being copied for the sake of the bracket.
        json.reserve(element.as_ref().len() + 1);
        json.push_str(element.as_ref());
    }
    json + "]"
}

/// If the array `later` begins with all that the array `earlier` has, which must be something, this
/// returns the text of its further elements and its closing bracket.
pub(crate) fn added_to<'l>(earlier: &str, later: &'l str) -> Option<&'l str> {
    later.strip_prefix(earlier.strip_suffix(']')?)?.strip_prefix(',')
}

/// Replaces line ends with spaces. In valid JSON they can only be white space.
pub(crate) fn on_one_line(json: &str) -> Cow<'_, str> {
    match memchr::memchr2(b'\n', b'\r', json.as_bytes()) {
        Some(_) => json.replace(['\n', '\r'], " ").into(),
        None => json.into(),
    }
}

/// The same as [`str::contains`], and many times faster on a long text.
pub(crate) fn contains(text: &str, part: &str) -> bool {
    memchr::memmem::find(text.as_bytes(), part.as_bytes()).is_some()
}

pub(crate) fn quote(text: &str) -> String {
    encode(text)
}

/// Decodes a JSON string. Half a surrogate pair becomes U+FFFD.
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

/// Does the same as [`encode`] for a value whose JSON has about this many `bytes`. A buffer that has
/// to grow takes up to three times as much.
pub(crate) fn encode_sized<T: Serialize + ?Sized>(value: &T, bytes: usize) -> String {
    let mut json = Vec::with_capacity(bytes + bytes / 8);
    serde_json::to_writer(&mut json, value)
        .expect("protocol values have string keys and no failing parts");
    String::from_utf8(json).expect("serde_json writes UTF-8")
}

/// Deserializes `json` as JavaScript would read it: the last of two equal keys counts, and a number
/// too large for a float becomes `null`. Half a surrogate pair becomes U+FFFD.
///
/// There is no recursion limit, so the caller must have checked the nesting.
pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    let read = |json: &str| T::deserialize(&mut deserializer(json));
    read(&readable(json)).or_else(|_| read(&canonical(json, Form::Ordered)?))
}

/// Writes the value that [`decode`] reads from `json` as canonical text. The caller must have
/// checked the nesting.
pub(crate) fn canonical(json: &str, form: Form) -> serde_json::Result<String> {
    let write = |json: &str| canonical::write(&mut deserializer(json), form, json.len() + 1);
    let json = readable(json);
    write(&json).or_else(|error| write(&without_huge_numbers(&json).ok_or(error)?))
}

/// Writes the value that `deserializer` reads as canonical text.
pub(crate) fn canonical_from<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<String, D::Error> {
    canonical::write(deserializer, Form::Ordered, 0)
}

/// A deserializer with no limit on nesting.
pub(crate) fn deserializer(json: &str) -> serde_json::Deserializer<StrRead<'_>> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    deserializer.disable_recursion_limit();
    deserializer
}

/// Replaces the strings that serde_json would refuse or misread.
fn readable(json: &str) -> Cow<'_, str> {
    // serde_json treats an object with this key as its own `RawValue`, so the key gets a second
    // `$`.
    const RESERVED_KEY: &str = "\"$serde_json::private::RawValue\":";
    let json = surrogates::replace_lone(json);
    if memchr::memchr(b'$', json.as_bytes()).is_some() && contains(&json, RESERVED_KEY) {
        return json.replace(RESERVED_KEY, &RESERVED_KEY.replace('$', "$$")).into();
    }
    json
}

/// Whether `text` is exactly one JSON value.
pub(crate) fn is_whole(text: &str) -> bool {
    // Tool arguments are checked after every delta. Their last byte usually shows that they are
    // incomplete, which saves parsing them.
    let is_cut_off = text.starts_with('{') && !text.trim_end().ends_with('}');
    !is_cut_off && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Whether two names differ at most in letter case, underscores and hyphens.
pub(crate) fn spelled_alike(left: &str, right: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !b"_-".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    letters(left).eq(letters(right))
}

/// Removes the byte order mark that some Windows programs write.
pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// Reads bytes as text. Invalid UTF-8 becomes U+FFFD.
#[inline]
pub(crate) fn lossy_text(bytes: &[u8]) -> Cow<'_, str> {
    // `from_utf8` is several times faster than `from_utf8_lossy` on valid text.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
