//! Cutting text into *terms*, which are the words that the index holds.
//!
//! Both stores are given terms and not text, so that they find the same threads. The index is
//! stored, so a change here needs a migration that builds it again.

use std::borrow::Cow;

use runbus_protocol::Message;
use runbus_protocol::pieces::without_large_values;
use runbus_protocol::types::Value;
use xxhash_rust::xxh3::xxh3_64;

/// A longer word is known by its beginning.
const MAX_TERM_CHARS: usize = 24;

/// The terms of `text`, in lower case. A term may come more than once.
pub(super) fn terms_of(text: &str) -> Vec<String> {
    if text.is_ascii() {
        let words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
        let term = |word: &str| word[..word.len().min(MAX_TERM_CHARS)].to_ascii_lowercase();
        return words.filter(|word| !word.is_empty()).map(term).collect();
    }
    let mut terms = Vec::new();
    let letters: Vec<char> = text.chars().flat_map(char::to_lowercase).collect();
    let words = letters.split(|letter| !letter.is_alphanumeric());
    let is_same_script = |one: &char, next: &char| has_no_spaces(*one) == has_no_spaces(*next);
    for word in words.flat_map(|word| word.chunk_by(is_same_script)) {
        if has_no_spaces(word[0]) {
            // Nothing shows where a word ends, so each letter and each pair of letters is a term.
            terms.extend(word.iter().map(char::to_string));
            terms.extend(word.windows(2).map(String::from_iter));
        } else {
            terms.push(word.iter().take(MAX_TERM_CHARS).collect());
        }
    }
    terms
}

/// Whether a letter is of Chinese, Japanese, Korean, Thai, Lao, Myanmar or Khmer. Korean has spaces,
/// but writes its particles as part of the word.
fn has_no_spaces(letter: char) -> bool {
    matches!(
        u32::from(letter),
        0x0e00..=0x0eff | 0x1000..=0x109f | 0x1780..=0x17ff | 0x3040..=0x9fff | 0xac00..=0xd7af
            | 0xf900..=0xfaff | 0x20000..=0x3ffff
    )
}

/// A term that all threads of a tenant have, or all of one of its users. It narrows a search, which
/// still checks each thread that it finds.
pub(super) fn owner_term(tenant: &str, user: Option<&str>) -> String {
    format!("0{:016x}", xxh3_64(serde_json::json!([tenant, user]).to_string().as_bytes()))
}

/// What can be searched for in a message: its text, and the names and arguments of its calls.
pub(super) fn searchable_text(message: &Message) -> String {
    let text = message.text();
    let calls = message.calls().iter().map(|call| &call.function);
    let of_calls = calls.flat_map(|function| [&*function.name, &*function.arguments]);
    let parts = [&*text].into_iter().chain(of_calls).filter(|part| !part.is_empty());
    let parts: Vec<String> =
        parts.map(|part| without_large_values(&unescaped(part)).into()).collect();
    parts.join(" ")
}

/// Arguments and results are often JSON, in which an escape would become part of the next word.
fn unescaped(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let Ok(value) = serde_json::from_str::<Value>(text) else { return text.into() };
    let mut plain = String::new();
    let mut unwritten = vec![&value];
    while let Some(value) = unwritten.pop() {
        match value {
            Value::String(text) => plain.extend([text, " "]),
            Value::Array(elements) => unwritten.extend(elements.iter().rev()),
            Value::Object(members) => {
                plain.extend(members.keys().flat_map(|key| [key, " "]));
                unwritten.extend(members.values().rev());
            }
            other => plain.extend([&other.to_string(), " "]),
        }
    }
    plain.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_cut_at_anything_but_letters_and_digits_and_lose_their_case() {
        assert_eq!(terms_of("Größe: 42-ZEBRAS, \"or\" *"), ["größe", "42", "zebras", "or"]);
    }

    #[test]
    fn ascii_text_has_the_same_terms_beside_other_text() {
        let text = String::from_iter((0..128_u8).map(char::from)) + " It's A_b";
        assert_eq!(terms_of(&text), terms_of(&format!("{text} …")));
    }

    #[test]
    fn a_word_is_found_within_text_that_has_no_spaces() {
        let indexed = terms_of("私は東京に住むABC");
        for wanted in ["東京", "住", "東京に", "abc"] {
            assert!(terms_of(wanted).iter().all(|term| indexed.contains(term)), "{wanted}");
        }
        assert!(!terms_of("京東").iter().all(|term| indexed.contains(term)));
    }

    #[test]
    fn escapes_in_json_and_photos_in_text_are_no_words() {
        let result = Message::tool("m", "c", r#"{"note":"one\nzebra caf\u00e9"}"#);
        assert_eq!(terms_of(&searchable_text(&result)), ["note", "one", "zebra", "café"]);
        let drawing = Message::assistant("m", format!("see {} there", "ab/cd+".repeat(9000)));
        assert_eq!(terms_of(&searchable_text(&drawing)), ["see", "there"]);
    }
}
