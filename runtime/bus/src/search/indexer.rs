//! Adds changed messages to the search index.
//!
//! A commit only notes which nodes it has changed. The indexer reads them later and in small steps,
//! and leaves most of the time to other work. A search does not wait for that: it first has its own
//! tenant's nodes indexed, so it finds whatever was stored before it began.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use runbus_protocol::ROOT;
use runbus_store::{NewTerms, Store, StoreError, ThreadKey, Unindexed, Write};
use tokio::sync::Mutex;

use super::terms::{owner_term, searchable_text, terms_of};
use crate::error::HubError;
use crate::history::{MessageNode, nodes_page};
use crate::log::{LogReader, LogWriter, TERM_BYTES, commit_upkeep, in_spare_time};

/// A step reads about this many nodes and terms at most.
const NODES_PER_STEP: u32 = 128;
const TERMS_PER_STEP: usize = 4096;
/// A message adds no more new terms than this to its thread's.
const MAX_TERMS_OF_MESSAGE: usize = 250_000;
/// How long a search may spend on bringing the index up to date.
const CATCH_UP_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Indexer {
    reader: LogReader,
    writer: LogWriter,
    /// Two steps at once would read the same nodes.
    stepping: Mutex<()>,
}

impl Indexer {
    pub fn new(reader: LogReader, writer: LogWriter) -> Arc<Self> {
        Arc::new(Self { reader, writer, stepping: Mutex::new(()) })
    }

    /// Keeps the index up to date, for as long as it is polled on a Tokio runtime.
    pub async fn keep_indexing(self: Arc<Self>) {
        in_spare_time(&self.writer, async || self.step(None).await).await;
    }

    /// Indexes all that the tenant has stored so far.
    pub async fn catch_up(&self, tenant: &Arc<str>) -> Result<(), HubError> {
        let began = Instant::now();
        while self.step(Some(tenant.clone())).await? {
            if began.elapsed() > CATCH_UP_TIME {
                return Err(HubError::IndexBehind);
            }
        }
        Ok(())
    }

    /// Indexes some nodes, and says whether there may be more.
    async fn step(&self, tenant: Option<Arc<str>>) -> Result<bool, HubError> {
        let _stepping = self.stepping.lock().await;
        let step =
            self.reader.read_for_hub(move |store| read_step(store, tenant.as_deref())).await?;
        let terms_per_commit = TERMS_PER_STEP.min(self.writer.upkeep_bytes() / TERM_BYTES);
        for entries in in_commits(step.entries, terms_per_commit) {
            match commit_upkeep(&self.reader, &self.writer, Write::Index(entries.clone())).await {
                Err(error) if error.is_refused_by_store() => self.add_one_by_one(entries).await?,
                written => written?,
            }
        }
        Ok(step.has_more)
    }

    /// Leaves out the terms that the store refuses, so that they hold up no other message's.
    async fn add_one_by_one(&self, entries: Vec<NewTerms>) -> Result<(), HubError> {
        let add = |entry| commit_upkeep(&self.reader, &self.writer, Write::Index(vec![entry]));
        for entry in entries {
            let no_terms = NewTerms { terms: Vec::new(), ..entry.clone() };
            match add(entry).await {
                Err(error) if error.is_refused_by_store() => add(no_terms).await?,
                written => written?,
            }
        }
        Ok(())
    }
}

struct Step {
    entries: Vec<NewTerms>,
    has_more: bool,
}

fn read_step(store: &dyn Store, tenant: Option<&str>) -> Result<Step, StoreError> {
    let unindexed = store.unindexed(tenant, NODES_PER_STEP)?;
    let mut entries = Vec::new();
    let mut term_count = 0;
    for nodes in unindexed.chunk_by(|one, next| one.number == next.number) {
        let mut known: HashSet<String> = store.terms(&nodes[0].thread)?.into_iter().collect();
        let mut page = Vec::new();
        for (at, found) in nodes.iter().enumerate() {
            let terms = if found.node == ROOT {
                terms_of_labels(store, &found.thread)?
            } else {
                if page.iter().all(|read: &MessageNode| read.node != found.node) {
                    page = page_from(store, found, nodes.len() - at)?;
                }
                let message = page.iter().filter(|read| read.node == found.node);
                let all = message.flat_map(|read| terms_of(&searchable_text(&read.message)));
                all.filter(|term| known.insert(term.clone())).take(MAX_TERMS_OF_MESSAGE).collect()
            };
            term_count += terms.len();
            entries.push(NewTerms { found: found.clone(), terms, are_all: true });
            if term_count >= TERMS_PER_STEP {
                return Ok(Step { entries, has_more: true });
            }
        }
    }
    Ok(Step { entries, has_more: unindexed.len() == NODES_PER_STEP as usize })
}

/// Groups `entries` into commits of about `max_terms`. A message may span several, and a thread's
/// labels may not.
fn in_commits(entries: Vec<NewTerms>, max_terms: usize) -> Vec<Vec<NewTerms>> {
    let mut commits = Vec::new();
    let mut commit = Vec::new();
    let mut room = max_terms;
    for mut entry in entries {
        while entry.terms.len() > room && entry.found.node != ROOT {
            let terms = entry.terms.split_off(entry.terms.len() - room);
            commit.push(NewTerms { found: entry.found.clone(), terms, are_all: false });
            commits.push(std::mem::take(&mut commit));
            room = max_terms;
        }
        room = room.saturating_sub(1 + entry.terms.len());
        commit.push(entry);
        if room == 0 {
            commits.push(std::mem::take(&mut commit));
            room = max_terms;
        }
    }
    commits.extend((!commit.is_empty()).then_some(commit));
    commits
}

fn terms_of_labels(store: &dyn Store, thread: &ThreadKey) -> Result<Vec<String>, StoreError> {
    let record = store.thread(thread)?.unwrap_or_default();
    let mut terms = terms_of(&format!("{} {}", record.thread_id, record.name.unwrap_or_default()));
    terms.push(owner_term(&thread.tenant, None));
    terms.extend(record.user.map(|user| owner_term(&thread.tenant, Some(&user))));
    Ok(terms)
}

/// Up to `count` nodes, from `first` on. The unindexed nodes of a thread mostly follow each other.
fn page_from(
    store: &dyn Store,
    first: &Unindexed,
    count: usize,
) -> Result<Vec<MessageNode>, StoreError> {
    match nodes_page(store, &first.thread, first.node - 1, Some(count as u32)) {
        Err(error) if error.is_transient() => Err(error),
        Err(_) if count > 1 => page_from(store, first, 1),
        // One damaged message must not keep all later ones out of the index.
        Err(error) => {
            tracing::warn!(%error, "a stored message could not be indexed");
            Ok(Vec::new())
        }
        page => page,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_divided_between_commits_and_counts_as_indexed_only_in_the_last() {
        let entry = |node, count| NewTerms {
            found: Unindexed { thread: ThreadKey::new("a", "t"), number: 1, node, version: 0 },
            terms: vec!["word".into(); count],
            are_all: true,
        };
        let outline = |commit: &Vec<NewTerms>| {
            Vec::from_iter(
                commit.iter().map(|part| (part.found.node, part.terms.len(), part.are_all)),
            )
        };
        let commits = in_commits(vec![entry(ROOT, 12), entry(1, 3), entry(2, 20)], 10);
        let expected = [
            vec![(ROOT, 12, true)],
            vec![(1, 3, true), (2, 6, false)],
            vec![(2, 10, false)],
            vec![(2, 4, true)],
        ];
        assert_eq!(Vec::from_iter(commits.iter().map(outline)), expected);
    }
}
