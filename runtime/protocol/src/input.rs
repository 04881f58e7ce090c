//! A run's input as the hub relays it: checked and completed, but otherwise as the client sent it.

use std::borrow::Cow;

use crate::event::ids::IdGenerator;
use crate::event::shape::{self, Fill};
use crate::event::{Code, Limits, PROTOCOL_VERSION, Violation};
use crate::json::{self, Object};
use crate::types::RunAgentInput;

/// A valid `RunAgentInput` as JSON. Unknown members and `forwardedProps` keep their bytes.
#[derive(Debug, Clone)]
pub struct RunInput {
    pub(crate) fields: Object<'static>,
}

impl RunInput {
    /// Parses a request body. Missing fields are filled in, and missing ids are made from
    /// `id_seed`. It also accepts snake_case keys, a `context` object and 0.x binary parts.
    pub fn parse(body: &[u8], id_seed: &str, limits: &Limits) -> Result<Self, Violation> {
        let invalid = |error: &dyn std::fmt::Display| {
            Violation::new(Code::InvalidJson, format!("the input is not a JSON object: {error}"))
        };
        let text = str::from_utf8(json::without_bom(body)).map_err(|error| invalid(&error))?;
        let mut fields = Object::parse(text).map_err(|error| invalid(&error))?;
        if json::nests_deeper(text, limits.nesting()) {
            return Err(Violation::too_deep("the input", limits.nesting()));
        }
        if let Some(context) = fields.get("context").and_then(context_list) {
            fields.set("context", context);
        }
        // The run's pipeline gets the same seed, and the suffix keeps their ids apart.
        let mut ids = IdGenerator::new(&format!("{id_seed}-input"));
        let completed = shape::complete_input(&fields, limits, &mut |fill| match fill {
            Fill::ThreadId | Fill::RunId => Some(json::quote(id_seed)),
            _ => Some(json::quote(&ids.fresh())),
        })?;
        let mut fields = Object::parse(&completed).map_err(|error| invalid(&error))?;
        let checked = ["threadId", "messages", "state", "forwardedProps", "resume", "runbus"];
        drop_other_spellings(&mut fields, &checked);
        for (name, empty) in
            [("tools", "[]"), ("context", "[]"), ("state", "{}"), ("forwardedProps", "{}")]
        {
            if fields.get(name).is_none() {
                fields.set(name, empty);
            }
        }
        if fields.get("state").is_some_and(|state| state.len() > limits.max_state_bytes) {
            return Err(Violation::too_large("the state", limits.max_state_bytes));
        }
        Ok(Self { fields: fields.into_owned() })
    }

    /// The conversation that the run belongs to.
    pub fn thread_id(&self) -> Cow<'_, str> {
        self.fields.text("threadId").unwrap_or_default()
    }

    /// The id that the client gave the run.
    pub fn run_id(&self) -> Cow<'_, str> {
        self.fields.text("runId").unwrap_or_default()
    }

    /// Whether the sender speaks 0.x, which declares no version.
    pub fn is_from_old_client(&self) -> bool {
        self.fields.get("protocolVersion").is_none()
    }

    /// The ids of the interrupts that this input answers.
    pub(crate) fn answered_interrupts(&self) -> Vec<String> {
        let id = |entry: Object<'_>| entry.text("interruptId").map(Cow::into_owned);
        json::objects(self.fields.get("resume")).filter_map(id).collect()
    }

    /// Removes the answers to all interrupts but `kept`.
    pub(crate) fn keep_answers(&mut self, kept: &[String]) {
        let is_kept = |entry: &Object<'_>| {
            entry.text("interruptId").is_some_and(|id| kept.iter().any(|kept| *kept == id))
        };
        let entries = json::objects(self.fields.get("resume")).filter(is_kept);
        let entries: Vec<String> = entries
            .map(|mut entry| {
                drop_other_spellings(&mut entry, &["interruptId", "status"]);
                entry.to_json()
            })
            .collect();
        if entries.is_empty() {
            self.fields.remove("resume")
        } else {
            self.fields.set("resume", json::array(entries))
        }
    }

    /// Sets a top-level member, in place of any that the client sent under that name.
    pub fn set(&mut self, name: &'static str, value: &impl serde::Serialize) {
        self.fields.set(name, json::encode(value));
    }

    /// The input as an agent must get it: with a version, and without activity messages.
    #[must_use]
    pub fn for_agent(mut self) -> Self {
        if self.is_from_old_client() {
            self.set("protocolVersion", &PROTOCOL_VERSION);
        }
        let messages = self.fields.get("messages").unwrap_or("[]");
        if messages.contains("\"activity\"") {
            let kept = json::objects(Some(messages))
                .filter(|message| message.get("role") != Some("\"activity\""));
            let kept = json::array(kept.map(|message| message.to_json()));
            self.fields.set("messages", kept);
        }
        self
    }

    /// Removes the first messages, as far as `earlier` begins with the very same. Returns how many.
    pub fn remove_repeated_messages(&mut self, earlier: &Self) -> usize {
        let own = self.message_texts();
        let repeats = own
            .iter()
            .zip(earlier.message_texts())
            .take_while(|(own, other)| **own == *other)
            .count();
        self.fields.set("messages", json::array(&own[repeats..]));
        repeats
    }

    /// Reverses [`Self::remove_repeated_messages`]. Returns `false` if `earlier` has too few.
    pub fn restore_repeated_messages(&mut self, earlier: &Self, repeats: usize) -> bool {
        let earlier = earlier.message_texts();
        let Some(repeated) = earlier.get(..repeats) else { return false };
        self.fields.set("messages", json::array(repeated.iter().chain(&self.message_texts())));
        true
    }

    pub(crate) fn message_texts(&self) -> Vec<&str> {
        self.fields.get("messages").and_then(json::elements).unwrap_or_default()
    }

    /// The approximate length of [`Self::to_json`].
    pub fn size(&self) -> usize {
        self.fields.iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    /// The input as one line of JSON.
    pub fn to_json(&self) -> String {
        self.fields.to_json().replace(['\n', '\r'], " ")
    }

    /// The input as Rust values, without the fields that AG-UI 1.0 does not describe.
    pub fn to_typed(&self) -> Result<RunAgentInput, Violation> {
        json::decode(&shape::strip_input(&self.fields)?)
            .map_err(|error| Violation::new(Code::InvalidField, format!("the input: {error}")))
    }
}

/// Removes repeated keys, and other spellings of the names that the hub has `checked` or sets. An
/// agent might otherwise read a value that the hub never saw: agents differ on which of two equal
/// keys counts, and some read keys in any letter case.
fn drop_other_spellings(object: &mut Object<'_>, checked: &[&str]) {
    object.retain(|name| checked.iter().all(|own| name == *own || !json::spelled_alike(name, own)));
    object.drop_repeated_keys();
}

/// Converts an object of descriptions and values to a list of context entries.
fn context_list(context: &str) -> Option<String> {
    let entry = |(description, value): (&str, &str)| {
        let value = if value == "null" { "\"\"" } else { value };
        Object::default().with_text("description", description).with("value", value).to_json()
    };
    Some(json::array(Object::parse(context).ok()?.iter().map(entry)))
}
