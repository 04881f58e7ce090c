//! What a server has turned out to want of its requests.
//!
//! A model's name does not tell what it takes, least of all behind a gateway or an Azure deployment.
//! Its errors do. So a request is first sent in the usual form, and again in the form that the error
//! asks for.

use std::fmt;

use super::complaint::Complaint;

/// Members that a reply does not depend on, each with what a server says if it does not take it.
const OPTIONAL_MEMBERS: [(&str, &str); 6] = [
    ("temperature", "temperature"),
    ("tool_choice", "tool_choice"),
    ("cache_control", "cache_control"),
    ("prompt_cache_key", "prompt_cache_key"),
    ("stream_options", "stream_options"),
    ("include", "encrypted content is not supported"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Adjustment {
    /// Ask on Responses, where alone OpenAI's newer models take tools.
    UseResponses,
    /// Name the output limit as OpenAI's reasoning models want it.
    UseMaxCompletionTokens,
    /// Give every reply a `reasoning_content`, as DeepSeek and Kimi demand.
    FillReasoning,
    /// Give every call a signature, as Gemini demands.
    FillSignatures,
    /// Put a reply between a tool's result and a user's message, as Mistral demands.
    ReplyToResults,
    /// Leave this member of the body out.
    Omit(&'static str),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Adjustments(Vec<Adjustment>);

impl fmt::Display for Adjustment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::UseResponses => "go to Responses",
            Self::UseMaxCompletionTokens => "have max_completion_tokens",
            Self::FillReasoning => "have reasoning_content in every reply",
            Self::FillSignatures => "have a signature on every call",
            Self::ReplyToResults => "have a reply after every result",
            Self::Omit(member) => return write!(formatter, "have no {member}"),
        })
    }
}

impl FromIterator<Adjustment> for Adjustments {
    fn from_iter<I: IntoIterator<Item = Adjustment>>(adjustments: I) -> Self {
        Self(adjustments.into_iter().collect())
    }
}

impl Adjustments {
    pub fn has(&self, adjustment: Adjustment) -> bool {
        self.0.contains(&adjustment)
    }

    /// The members that are left out.
    pub fn omitted(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().filter_map(|adjustment| match adjustment {
            Adjustment::Omit(member) => Some(*member),
            _ => None,
        })
    }

    /// Adds what `complaint` asks for, if that is new. `can_make` says whether an adjustment would
    /// change the request.
    pub fn add_for(
        &mut self,
        complaint: &Complaint,
        can_make: impl Fn(Adjustment) -> bool,
    ) -> bool {
        let new = asked_for(complaint).find(|&asked| !self.has(asked) && can_make(asked));
        self.0.extend(new);
        new.is_some()
    }

    /// Adds those of `other`, and returns the ones that were new.
    pub fn merge(&mut self, other: &Self) -> Vec<Adjustment> {
        let new: Vec<_> = other.0.iter().copied().filter(|&it| !self.has(it)).collect();
        self.0.extend(&new);
        new
    }
}

fn asked_for(complaint: &Complaint) -> impl Iterator<Item = Adjustment> {
    use Adjustment::*;
    let says = |phrases: &[&str]| complaint.is_about_request() && complaint.mentions(phrases);
    // Azure says the last two of a model that has no chat completions.
    let wants_responses = matches!(complaint.status, 400 | 404)
        && complaint.mentions(&[
            "v1/responses",
            "chatcompletion operation does not work",
            "operation is unsupported",
        ]);
    let is_missing = says(&["missing", "passed back"]);
    let changes = [
        (UseResponses, wants_responses),
        (UseMaxCompletionTokens, says(&["max_completion_tokens"]) && says(&["unsupported"])),
        (FillReasoning, is_missing && says(&["reasoning_content"])),
        (FillSignatures, is_missing && says(&["thought_signature"])),
        (ReplyToResults, says(&["'user' after role 'tool'"])),
    ];
    let omissions = OPTIONAL_MEMBERS.map(|(member, phrase)| (Omit(member), says(&[phrase])));
    changes.into_iter().chain(omissions).filter(|(_, is_asked)| *is_asked).map(|(asked, _)| asked)
}
