//! One `[[agents.NAME.guardrails]]` table: a pattern to deny.

use std::future::ready;

use anyhow::ensure;
use regex_lite::{Regex, RegexBuilder};
use runbus_adapters::config::any_case;
use runbus_protocol::types::Value;
use serde::Deserialize;

use crate::agent::LlmAgent;
use crate::guardrail::Verdict;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Guardrail {
    #[serde(with = "any_case")]
    on: Subject,
    deny: Option<Pattern>,
    tools: Option<Vec<String>>,
    reason: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Subject {
    Input,
    Output,
    ToolCall,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        let built = RegexBuilder::new(&pattern).case_insensitive(true).build();
        built.map(Self).map_err(|error| format!("this is not a regular expression: {error}"))
    }
}

impl Guardrail {
    pub fn add_to(self, agent: LlmAgent) -> anyhow::Result<LlmAgent> {
        ensure!(
            self.tools.is_none() || self.on == Subject::ToolCall,
            "a guardrail's tools are for on = \"tool_call\""
        );
        ensure!(
            self.deny.is_some() || self.tools.is_some(),
            "a guardrail needs a pattern to deny, or tools"
        );
        Ok(match self.on {
            Subject::Input => {
                agent.guard_input(move |text| ready(self.verdict(self.matches(&text))))
            }
            Subject::Output => {
                agent.guard_output(move |text| ready(self.verdict(self.matches(&text))))
            }
            Subject::ToolCall => agent.guard_calls(move |call| {
                let is_covered = self.tools.as_ref().is_none_or(|tools| tools.contains(&call.name));
                let arguments = call.arguments.into();
                ready(self.verdict(is_covered && self.matches_in(&arguments)))
            }),
        })
    }

    fn matches(&self, text: &str) -> bool {
        self.deny.as_ref().is_none_or(|Pattern(pattern)| pattern.is_match(text))
    }

    /// Each value is matched as the tool will read it, so that no JSON escape hides anything.
    fn matches_in(&self, arguments: &Value) -> bool {
        match arguments {
            _ if self.deny.is_none() => true,
            Value::Object(members) => members.values().any(|value| self.matches_in(value)),
            Value::Array(items) => items.iter().any(|item| self.matches_in(item)),
            Value::String(text) => self.matches(text),
            other => self.matches(&other.to_string()),
        }
    }

    fn verdict(&self, is_denied: bool) -> Verdict {
        if is_denied { Verdict::Deny(self.reason.clone()) } else { Verdict::Allow }
    }
}
