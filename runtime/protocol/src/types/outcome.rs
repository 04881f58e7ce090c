//! How runs and subagents end, and what they cost.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use super::Map;

/// How a run that did not fail ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Outcome {
    Success {
        /// The calls that the application is to answer. Agents need not list them, so there may be
        /// some even if this is empty.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pending_tool_call_ids: Vec<String>,
    },
    /// The agent waits for an answer to each of these.
    Interrupt { interrupts: Vec<Interrupt> },
    /// Someone stopped the run on purpose.
    Cancelled,
}

/// How a subagent that did not fail ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum SubagentOutcome {
    Success,
    /// A later run may continue it under the same id.
    Suspended {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        interrupt_ids: Vec<String>,
    },
}

record! {
    /// A question that a person must answer before the agent goes on.
    Interrupt(id: String, reason: String) {
        message with_message: String,
        tool_call_id with_tool_call_id: String,
        response_schema with_response_schema: Map,
        expires_at with_expires_at: String,
        subagent_run_id with_subagent_run_id: String,
        metadata with_metadata: Map,
    }
}

impl Interrupt {
    /// Whether `expires_at` has come. AG-UI fixes no format, so a time with no zone is taken as
    /// UTC, and a text that is no date never expires.
    pub fn has_expired(&self, now: Timestamp) -> bool {
        let Some(text) = &self.expires_at else { return false };
        let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        let as_in_http = || DateTimeParser::new().parse_timestamp(text).ok();
        text.parse().ok().or_else(in_utc).or_else(as_in_http).is_some_and(|expiry| expiry <= now)
    }
}

record! {
    /// The tokens that one model used. A missing count is unknown, not zero.
    TokenUsage() {
        provider with_provider: String,
        model with_model: String,
        input_tokens with_input_tokens: u64,
        output_tokens with_output_tokens: u64,
        total_tokens with_total_tokens: u64,
        reasoning_tokens with_reasoning_tokens: u64,
        cached_input_tokens with_cached_input_tokens: u64,
        cache_write_input_tokens with_cache_write_input_tokens: u64,
    }
}

impl TokenUsage {
    /// The largest count that JSON holds exactly, and so the largest that AG-UI allows.
    const MAX_COUNT: u64 = (1 << 53) - 1;

    /// Adds the counts of `more`. A count that neither has stays unknown.
    pub fn add(&mut self, more: &Self) {
        for (total, count) in [
            (&mut self.input_tokens, more.input_tokens),
            (&mut self.output_tokens, more.output_tokens),
            (&mut self.total_tokens, more.total_tokens),
            (&mut self.reasoning_tokens, more.reasoning_tokens),
            (&mut self.cached_input_tokens, more.cached_input_tokens),
            (&mut self.cache_write_input_tokens, more.cache_write_input_tokens),
        ] {
            let sum = total.iter().copied().chain(count).reduce(u64::saturating_add);
            *total = sum.map(|sum| sum.min(Self::MAX_COUNT));
        }
    }
}
