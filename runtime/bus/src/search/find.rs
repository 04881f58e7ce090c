//! The threads that have every word of a search, the most recently begun first.
//!
//! Each word has a list of threads in that order. The lists are walked together, and each jumps to
//! the thread that another has reached. So a page costs about as much as its rarest word, however
//! many threads there are.

use std::collections::VecDeque;

use indexmap::IndexSet;
use runbus_protocol::{NodeId, ROOT};
use runbus_store::{
    Filter, Page, Posting, Store, StoreError, Term, ThreadKey, ThreadNumber, ThreadRecord,
};
use serde::Serialize;

use super::excerpt::{excerpt_around, opening};
use super::terms::{owner_term, terms_of};
use crate::error::HubError;
use crate::history::Listed;

const MAX_TERMS: usize = 64;
/// A page ends, however few it has found, once it has looked at this many threads.
const MAX_THREADS_TRIED: usize = 2000;
/// How many of a list's entries are read at once. Finding the first costs much more for a prefix.
const POSTINGS_PER_READ: u32 = 32;
const PREFIX_POSTINGS_PER_READ: u32 = 1024;
/// A shorter beginning would match most of the index.
const MIN_PREFIX_CHARS: usize = 3;

/// A thread in a list.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FoundThread {
    /// The thread.
    #[serde(flatten)]
    pub record: ThreadRecord,
    /// In a search: the words around the match, or else how the conversation begins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
    /// In a search: the node of the message that the excerpt is from, if a message matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeId>,
}

impl Listed for FoundThread {
    fn thread_id(&self) -> &str {
        &self.record.thread_id
    }
}

impl From<ThreadRecord> for FoundThread {
    fn from(record: ThreadRecord) -> Self {
        Self { record, excerpt: None, node: None }
    }
}

/// A page of the threads that have all words of `text`. If none has them whole, it gives those that
/// have words which begin with them.
pub(crate) fn search(
    store: &dyn Store,
    tenant: &str,
    filter: &Filter,
    text: &str,
) -> Result<Page<FoundThread>, HubError> {
    if text.trim().is_empty() {
        return Ok(list_all(store, tenant, filter)?);
    }
    let words: IndexSet<String> = terms_of(text).into_iter().collect();
    if words.len() > MAX_TERMS {
        return Err(HubError::InvalidInput(format!("a search is limited to {MAX_TERMS} words")));
    }
    let search = Search { store, tenant, filter, words };
    if let Some((by_prefix, below)) = filter.position() {
        return Ok(search.page(by_prefix != 0, below)?);
    }
    match search.page(false, ThreadNumber::MAX)? {
        Page { entries, next_cursor: None } if entries.is_empty() => {
            Ok(search.page(true, ThreadNumber::MAX)?)
        }
        page => Ok(page),
    }
}

fn list_all(
    store: &dyn Store,
    tenant: &str,
    filter: &Filter,
) -> Result<Page<FoundThread>, StoreError> {
    let Page { entries: records, next_cursor } = store.threads(tenant, filter)?;
    let mut entries = Vec::new();
    for record in records {
        let excerpt = opening(store, &ThreadKey::new(tenant, &*record.thread_id))?;
        entries.push(FoundThread { record, excerpt, node: None });
    }
    Ok(Page { entries, next_cursor })
}

struct Search<'s> {
    store: &'s dyn Store,
    tenant: &'s str,
    filter: &'s Filter,
    words: IndexSet<String>,
}

/// The threads that have one term, from the highest number down.
struct List {
    term: Term,
    read: VecDeque<Posting>,
}

impl Search<'_> {
    fn page(
        &self,
        by_prefix: bool,
        mut below: ThreadNumber,
    ) -> Result<Page<FoundThread>, StoreError> {
        let mut entries = Vec::new();
        if self.words.is_empty() {
            return Ok(Page { entries, next_cursor: None });
        }
        let list_of = |word: &String| {
            List::new(word.clone(), by_prefix && word.chars().count() >= MIN_PREFIX_CHARS)
        };
        let mut lists: Vec<List> = self.words.iter().map(list_of).collect();
        lists.push(List::new(owner_term(self.tenant, self.filter.user.as_deref()), false));
        for _ in 0..MAX_THREADS_TRIED {
            let mut postings: Vec<Posting> = Vec::new();
            for list in &mut lists {
                let Some(posting) = list.first_below(self.store, below)? else {
                    return Ok(Page { entries, next_cursor: None });
                };
                below = posting.thread + 1;
                postings.push(posting);
            }
            if postings[0].thread + 1 != below {
                continue;
            }
            if let Some(record) = self.matching_record(postings[0].thread)? {
                if entries.len() == self.filter.page_size() {
                    break;
                }
                entries.push(self.with_excerpt(record, &postings)?);
            }
            below -= 1;
        }
        Ok(Page { entries, next_cursor: Some(format!("{}.{below}", u8::from(by_prefix))) })
    }

    fn matching_record(&self, number: ThreadNumber) -> Result<Option<ThreadRecord>, StoreError> {
        let record = self.store.numbered_thread(self.tenant, number)?;
        Ok(record.filter(|record| self.filter.admits(record)))
    }

    fn with_excerpt(
        &self,
        record: ThreadRecord,
        postings: &[Posting],
    ) -> Result<FoundThread, StoreError> {
        let thread = ThreadKey::new(self.tenant, &*record.thread_id);
        let in_message = postings.iter().zip(&self.words).find(|(posting, _)| posting.node != ROOT);
        let (node, word) = in_message.map_or((ROOT, ""), |(posting, word)| (posting.node, word));
        let excerpt = excerpt_around(self.store, &thread, node, word)?;
        Ok(FoundThread { record, excerpt, node: (node != ROOT).then_some(node) })
    }
}

impl List {
    fn new(text: String, is_prefix: bool) -> Self {
        Self { term: Term { text, is_prefix }, read: VecDeque::new() }
    }

    /// `below` must never rise from one call to the next.
    fn first_below(
        &mut self,
        store: &dyn Store,
        below: ThreadNumber,
    ) -> Result<Option<Posting>, StoreError> {
        while self.read.pop_front_if(|posting| posting.thread >= below).is_some() {}
        if self.read.is_empty() {
            let limit =
                if self.term.is_prefix { PREFIX_POSTINGS_PER_READ } else { POSTINGS_PER_READ };
            self.read = store.postings(&self.term, below, limit)?.into();
        }
        Ok(self.read.front().copied())
    }
}
