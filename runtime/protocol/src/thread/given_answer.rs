//! Whether an answer let its agent go ahead.

use serde::Serialize;

use crate::json::{self, Object};
use crate::reduce::CUSTOM_INTERRUPT;
use crate::types::{Interrupt, Json, ResumeEntry, ResumeStatus};

/// The answer that an input gave to one interrupt.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GivenAnswer {
    /// The interrupt's id, or `on_interrupt` for an answer in LangGraph's form.
    pub interrupt_id: String,
    /// What the answer amounts to.
    pub kind: AnswerKind,
    /// The answer's payload, if it had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<Json>,
}

/// What an answer amounts to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AnswerKind {
    /// Its payload is `true`, or has `"approved": true`.
    Approved,
    /// It is `cancelled`, or its payload is `false` or has `"approved": false`.
    Declined,
    /// Only its agent knows what it means.
    Other,
}

impl GivenAnswer {
    /// The answers in the JSON of a run's input.
    pub fn all_in(input: &str) -> Vec<Self> {
        let member = |json: &str, name: &str| {
            let members = Object::parse_some(json, |key| json::spelled_alike(key, name)).ok()?;
            members.iter().next().map(|(_, value)| value.to_owned())
        };
        let mut answers = Vec::new();
        for entry in json::objects(member(input, "resume").as_deref()) {
            let id = entry.text("interruptId").unwrap_or_default();
            let mut answer = Self::new(&id, entry.present("payload"));
            if entry.text("status").as_deref() == Some("cancelled") {
                answer.kind = AnswerKind::Declined;
            }
            answers.push(answer);
        }
        let command = member(input, "forwardedProps").and_then(|props| member(&props, "command"));
        if let Some(payload) = command.and_then(|command| member(&command, "resume"))
            && payload != "null"
        {
            answers.push(Self::new(CUSTOM_INTERRUPT, Some(&payload)));
        }
        answers
    }

    /// Whether this answers a run that ended with `interrupts`. LangGraph's form answers any.
    pub fn is_to(&self, interrupts: &[Interrupt]) -> bool {
        self.interrupt_id == CUSTOM_INTERRUPT
            || interrupts.iter().any(|interrupt| interrupt.id == self.interrupt_id)
    }

    fn new(interrupt_id: &str, payload: Option<&str>) -> Self {
        Self {
            interrupt_id: interrupt_id.into(),
            kind: AnswerKind::of_payload(payload.unwrap_or_default()),
            payload: payload.and_then(|payload| json::decode(payload).ok()),
        }
    }
}

impl AnswerKind {
    /// What `answer` amounts to.
    pub fn of(answer: &ResumeEntry) -> Self {
        if answer.status != ResumeStatus::Resolved {
            return Self::Declined;
        }
        Self::of_payload(&answer.payload.as_ref().map(Json::text).unwrap_or_default())
    }

    fn of_payload(payload: &str) -> Self {
        // Some frontends send the payload as JSON text.
        let payload = json::unquote(payload).unwrap_or(payload.into());
        let fields = Object::parse_some(&payload, |name| name == "approved").unwrap_or_default();
        match fields.get("approved").unwrap_or(payload.trim()) {
            "true" => Self::Approved,
            "false" => Self::Declined,
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::AnswerKind::*;
    use super::*;

    #[test]
    fn only_a_plain_yes_is_an_approval() {
        let cases = [
            ("resolved", json!(true), Approved),
            ("resolved", json!({"approved": true, "note": "x"}), Approved),
            ("resolved", json!(r#"{"approved": true}"#), Approved),
            ("cancelled", json!({"approved": true}), Declined),
            ("resolved", json!(false), Declined),
            ("resolved", json!(r#"{"approved":false}"#), Declined),
            ("resolved", json!({"approved": "no"}), Other),
            ("resolved", json!({"decision": "reject"}), Other),
            ("resolved", json!("no"), Other),
            ("resolved", json!(null), Other),
        ];
        for (status, payload, kind) in cases {
            let input =
                json!({"resume": [{"interruptId": "i", "status": status, "payload": payload}]});
            assert_eq!(GivenAnswer::all_in(&input.to_string())[0].kind, kind, "{payload}");
        }
    }
}
