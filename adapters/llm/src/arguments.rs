//! A call's arguments: one JSON object, somewhere in what the model wrote.
//!
//! Fences and prose around the object are dropped. Nothing inside it is mended or completed, since
//! a tool must not run on a guess.

use std::ops::Range;

use runbus_protocol::types::{Map, Value};

const CUT_OFF: &str = "the arguments were cut off";
const NOT_AN_OBJECT: &str = "the arguments must be one JSON object";

/// The text so far, and where its outermost braces are. Each byte is looked at once.
#[derive(Debug, Default)]
pub(crate) struct Arguments {
    text: String,
    /// The outermost pairs of braces. The last is still open if `depth` is not 0.
    groups: Vec<Range<usize>>,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    has_prefix: bool,
    first_group_has_key: bool,
}

impl Arguments {
    pub fn push(&mut self, piece: &str) {
        for (at, byte) in (self.text.len()..).zip(piece.bytes()) {
            match byte {
                b'{' if self.depth == 0 => {
                    self.depth = 1;
                    self.groups.push(at..at);
                }
                _ if self.depth == 0 => {
                    self.has_prefix |= self.groups.is_empty() && !byte.is_ascii_whitespace();
                    continue;
                }
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' if self.in_string => self.is_escaped = true,
                b'"' => {
                    self.in_string = !self.in_string;
                    self.first_group_has_key |= self.groups.len() == 1;
                }
                b'{' if !self.in_string => self.depth += 1,
                b'}' if !self.in_string => self.depth -= 1,
                _ => {}
            }
            if let Some(group) = self.groups.last_mut() {
                group.end = at + 1;
            }
        }
        self.text += piece;
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether an object has begun and ended.
    pub fn is_whole(&self) -> bool {
        self.depth == 0 && !self.groups.is_empty()
    }

    /// What viewers can be shown already: it is the start of what [`Self::recover`] will give.
    pub fn certain(&self) -> &str {
        match self.groups.first() {
            Some(first) if self.first_group_has_key && !self.has_prefix => &self.text[..first.end],
            _ => "",
        }
    }

    /// The object as text and as a value, or what to tell the model.
    pub fn recover(&self, may_be_cut_off: bool) -> Result<(String, Map), String> {
        if matches!(self.text.trim(), "" | "null") {
            return if may_be_cut_off {
                Err(CUT_OFF.into())
            } else {
                Ok(("{}".into(), Map::new()))
            };
        }
        if let Ok(encoded_twice) = serde_json::from_str::<String>(&self.text) {
            return Self::from(&*encoded_twice).recover(may_be_cut_off);
        }
        if self.depth > 0 {
            return Err(CUT_OFF.into());
        }
        let mut found: Option<(&Range<usize>, Map)> = None;
        for group in &self.groups {
            let text = &self.text[group.clone()];
            match (serde_json::from_str::<Map>(text), &found) {
                (Ok(object), Some((_, first))) if object.is_empty() || object == *first => {}
                (Ok(_), Some((_, first))) if !first.is_empty() => return Err(NOT_AN_OBJECT.into()),
                (Ok(object), _) => found = Some((group, object)),
                // These braces are part of the prose around the object.
                (Err(_), _) if !text.contains([':', '"']) => {}
                (Err(error), _) => return Err(format!("the arguments are not JSON: {error}")),
            }
        }
        let (group, object) = found.ok_or(NOT_AN_OBJECT)?;
        // The object may be only a part: of a list, or of a larger object that lacks a brace.
        let before = &self.text[..group.start];
        let after = self.after_groups();
        if before.trim_end().ends_with('[')
            || before.trim_start().starts_with('"')
            || after.contains("\":")
        {
            return Err(NOT_AN_OBJECT.into());
        }
        let shown = if self.certain().is_empty() { group.start } else { 0 };
        Ok((self.text[shown..group.end].to_owned(), object))
    }

    fn after_groups(&self) -> &str {
        &self.text[self.groups.last().map_or(0, |last| last.end)..]
    }
}

impl From<&str> for Arguments {
    fn from(text: &str) -> Self {
        let mut arguments = Self::default();
        arguments.push(text);
        arguments
    }
}

/// Arguments as providers give them: text, or by mistake the object itself.
pub(crate) fn as_text(arguments: &Value) -> String {
    match arguments {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = r#"{"a": {"b": "}\"{é"}, "c": [1]}"#;

    fn recovered(text: &str) -> Result<String, String> {
        Arguments::from(text).recover(false).map(|(text, _)| text)
    }

    #[test]
    fn the_object_is_found_in_whatever_wraps_it() {
        for wrapped in [
            WHOLE.to_owned(),
            format!("```json\r\n{WHOLE}\r\n```"),
            format!("I'll call \"f\" with {{these}} values: {WHOLE}. Done!"),
            format!("{WHOLE}}}"),
            format!("{WHOLE}{WHOLE}"),
            format!("{{}}{WHOLE}"),
            format!("\u{feff}{WHOLE}"),
            Value::from(WHOLE).to_string(),
        ] {
            assert_eq!(recovered(&wrapped).as_deref(), Ok(WHOLE), "{wrapped}");
        }
        for nothing in ["", " ", "null", "{}", "\"\""] {
            assert_eq!(recovered(nothing).as_deref(), Ok("{}"));
        }
    }

    #[test]
    fn no_part_of_an_object_passes_for_the_whole() {
        for wrapped in [WHOLE.to_owned(), format!("```json\n{WHOLE}"), format!("[{WHOLE}]")] {
            for (end, _) in wrapped.char_indices().skip(1) {
                assert!(recovered(&wrapped[..end]).is_err(), "{}", &wrapped[..end]);
            }
        }
        for hopeless in [
            r#"{a: {"b": 1}}"#,
            r#"{"a": 1}{"a": 2}"#,
            r#"{"a": 1}, "b": 2}"#,
            r#""a": {"b": 1}}"#,
            r#"{"a": 1,}"#,
            "tomorrow",
            "7",
        ] {
            assert!(recovered(hopeless).is_err(), "{hopeless}");
        }
        assert_eq!(Arguments::default().recover(true), Err(CUT_OFF.into()));
    }

    #[test]
    fn what_is_shown_early_is_the_start_of_what_is_recovered() {
        let pieces = ["{", "}", "\"a\"", ":", "1", " ", "\\", "\"", "```", "é", WHOLE];
        let mut random = fastrand::Rng::with_seed(7);
        let mut streamed = 0;
        for _ in 0..20_000 {
            let mut arguments = Arguments::default();
            let mut shown = String::new();
            for _ in 0..random.usize(1..7) {
                arguments.push(pieces[random.usize(..pieces.len())]);
                assert!(arguments.certain().starts_with(&shown), "{arguments:?}");
                shown = arguments.certain().to_owned();
            }
            if let Ok((text, object)) = arguments.recover(false) {
                assert!(text.starts_with(&shown), "{arguments:?}");
                assert_eq!(serde_json::from_str::<Map>(&text).unwrap(), object);
                streamed += usize::from(!shown.is_empty());
            }
        }
        assert!(streamed > 100);
    }
}
