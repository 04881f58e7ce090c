//! The usage ledger: what each run has used, and what each user has used and stored.
//!
//! A run's [`Charge`]s are written in the commit that closes its log, and nothing removes them. They
//! name their user by the number of an *account*, so removing the account makes them anonymous.

use std::collections::BTreeMap;

use jiff::Timestamp;
use runbus_protocol::types::TokenUsage;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

pub(crate) const DAY_MILLISECONDS: i64 = 24 * 60 * 60 * 1000;
/// A model's name is the only thing in the ledger that an agent chooses, so it is kept short.
const MAX_MODEL_BYTES: usize = 128;

/// A day in UTC, counted from 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(pub(crate) i64);

/// Runs, and the tokens that they have reported. Cached tokens are part of the input, and reasoning
/// is part of the output.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "each field is a count of what it names")]
pub struct UsageCounts {
    pub runs: u64,
    /// Those of the runs whose agent reported no tokens. They add nothing to the counts below.
    pub unknown_runs: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub total_tokens: u64,
    pub cached_input_tokens: u64,
    pub cache_write_input_tokens: u64,
    pub reasoning_tokens: u64,
}

/// What one run has used of one model.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Charge {
    /// The model. It is empty if the agent named none.
    pub model: String,
    /// The tokens. Of a run's charges, only one counts the run itself.
    pub counts: UsageCounts,
}

/// What usage can be grouped by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, VariantArray)]
#[allow(missing_docs, reason = "each variant is what it names")]
pub enum UsageKey {
    Tenant,
    Day,
    User,
    Agent,
    Model,
}

/// Which charges to add up, and how to group them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct UsageQuery {
    /// Only runs of this user.
    pub user: Option<String>,
    /// Only runs of this agent.
    pub agent: Option<String>,
    /// Only charges for this model.
    pub model: Option<String>,
    /// Only runs that ended at or after this time.
    pub since: Option<Timestamp>,
    /// Only runs that ended before this time.
    pub until: Option<Timestamp>,
    /// There is a row for each combination of these, in their order. With none, there is one row.
    pub group_by: Vec<UsageKey>,
    /// Whether the rows with the most tokens come first.
    pub is_by_tokens: bool,
    /// The most rows to give.
    pub limit: Option<u32>,
    /// How many rows to skip.
    pub offset: u32,
}

/// The sum of one group of charges. A key that is not grouped by is `None`.
#[derive(Debug, Clone, Default, PartialEq)]
#[allow(missing_docs, reason = "the keys and their sum")]
pub struct UsageRow {
    pub tenant: Option<String>,
    pub day: Option<Day>,
    /// This is also `None` for runs that had no user, or whose user has been erased.
    pub user: Option<String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub counts: UsageCounts,
}

/// Which of a tenant's users are meant. They come in the order of their names' bytes.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum UserSelector<'s> {
    /// Those of these that have an account.
    Named(&'s [String]),
    /// The first `limit` whose names come after `name`.
    After { name: &'s str, limit: u32 },
}

/// What a user has stored, and has used on one day.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct UserTotals {
    /// The user's name.
    pub user: String,
    /// How many threads the user has.
    pub threads: u64,
    /// The user's part of [`Totals::stored_bytes`](crate::Totals::stored_bytes). It may lack the
    /// newest events of an open run.
    pub stored_bytes: u64,
    /// The total tokens of the user's runs that ended on the day.
    pub tokens: u64,
}

/// An id under which an agent may remember a thread.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct AgentThread {
    /// The agent's name.
    pub agent: String,
    /// The thread id that the agent was given.
    pub thread_id: String,
}

impl Day {
    /// The day that `time` is in.
    pub fn of(time: Timestamp) -> Self {
        Self(time.as_millisecond().div_euclid(DAY_MILLISECONDS))
    }

    /// The day's first moment.
    pub fn start(self) -> Timestamp {
        Timestamp::from_millisecond(self.0 * DAY_MILLISECONDS).unwrap_or(Timestamp::MAX)
    }

    /// The first moment of the next day.
    pub fn end(self) -> Timestamp {
        Self(self.0 + 1).start()
    }
}

impl UsageCounts {
    /// The tokens that all of a run's `usage` adds up to.
    pub fn of(usage: &[TokenUsage]) -> Self {
        let mut counts = Self::default();
        for entry in usage {
            counts.add(entry);
        }
        counts
    }

    /// An agent may report any number, so each is capped in order that no sum can overflow.
    fn add(&mut self, usage: &TokenUsage) {
        let capped = |count: Option<u64>| count.unwrap_or(0).min(u32::MAX.into());
        let input = capped(usage.input_tokens);
        let output = capped(usage.output_tokens);
        self.input_tokens += input;
        self.output_tokens += output;
        self.total_tokens += capped(usage.total_tokens).max(input + output);
        self.cached_input_tokens += capped(usage.cached_input_tokens);
        self.cache_write_input_tokens += capped(usage.cache_write_input_tokens);
        self.reasoning_tokens += capped(usage.reasoning_tokens);
    }
}

impl Charge {
    /// The charges for a run that has reported `usage`. The run counts under the model that took
    /// the most tokens. A run that never left its queue is known to have used none.
    pub fn for_run(usage: &[TokenUsage], has_begun: bool) -> Vec<Self> {
        let has_count = |entry: &&TokenUsage| {
            entry.input_tokens.or(entry.output_tokens).or(entry.total_tokens).is_some()
        };
        let mut by_model: BTreeMap<&str, UsageCounts> = BTreeMap::new();
        for entry in usage.iter().filter(has_count) {
            let model = entry.model.as_deref().unwrap_or_default();
            let model = &model[..model.floor_char_boundary(MAX_MODEL_BYTES)];
            by_model.entry(model).or_default().add(entry);
        }
        if by_model.is_empty() {
            by_model.entry("").or_default().unknown_runs = has_begun.into();
        }
        if let Some(most) = by_model.values_mut().max_by_key(|counts| counts.total_tokens) {
            most.runs = 1;
        }
        by_model.into_iter().map(|(model, counts)| Self { model: model.into(), counts }).collect()
    }
}

impl UsageKey {
    /// The word for it in a query, which is also its column.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tenant => "tenant",
            Self::Day => "day",
            Self::User => "user",
            Self::Agent => "agent",
            Self::Model => "model",
        }
    }

    /// The key that [`Self::as_str`] gives this word for, in any letter case.
    pub fn from_word(word: &str) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|key| key.as_str().eq_ignore_ascii_case(word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn used(model: &str, input: u64, output: u64) -> TokenUsage {
        TokenUsage::new().with_model(model).with_input_tokens(input).with_output_tokens(output)
    }

    fn brief(usage: &[TokenUsage], has_begun: bool) -> Vec<(String, [u64; 3])> {
        let charges = Charge::for_run(usage, has_begun).into_iter();
        let figures = |counts: UsageCounts| [counts.runs, counts.unknown_runs, counts.total_tokens];
        charges.map(|charge| (charge.model, figures(charge.counts))).collect()
    }

    #[test]
    fn a_run_of_several_models_counts_once_under_the_busiest() {
        let usage = [used("small", 5, 5), used("large", 10, 2), used("small", 2, 1)];
        assert_eq!(
            brief(&usage, true),
            [("large".into(), [0, 0, 12]), ("small".into(), [1, 0, 13])]
        );
    }

    #[test]
    fn no_count_is_unknown_and_a_count_of_zero_is_not() {
        assert_eq!(brief(&[], true), [(String::new(), [1, 1, 0])]);
        assert_eq!(brief(&[TokenUsage::new().with_model("m")], true), [(String::new(), [1, 1, 0])]);
        assert_eq!(brief(&[used("m", 0, 0)], true), [("m".into(), [1, 0, 0])]);
        assert_eq!(brief(&[], false), [(String::new(), [1, 0, 0])]);
    }

    #[test]
    fn a_total_is_at_least_its_parts_and_no_count_is_without_bounds() {
        let total = |usage: TokenUsage| UsageCounts::of(&[usage]).total_tokens;
        assert_eq!(total(TokenUsage::new().with_total_tokens(9_u64)), 9);
        assert_eq!(total(used("m", 3, 4).with_total_tokens(1_u64)), 7);
        assert_eq!(total(used("m", u64::MAX, 0)), u64::from(u32::MAX));
    }
}
