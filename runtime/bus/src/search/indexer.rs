//! Adds changed messages to the search index.
//!
//! A commit only notes which nodes it has changed. The indexer reads them later and in small steps,
//! and leaves most of the time to other work. A search does not wait for that: it first has its own
//! tenant's nodes indexed, so it finds whatever was stored before it began.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use runbus_protocol::ROOT;
use runbus_store::{NewTerms, Store, StoreError, ThreadKey, Unindexed, Write};
use tokio::sync::Mutex;

use super::terms::{owner_term, searchable_text, terms_of};
use crate::error::HubError;
use crate::history::{MessageNode, nodes_page};
use crate::log::{LogReader, LogWriter, in_spare_time};

/// A commit has about this many nodes and terms at most, and holds up others for milliseconds.
const NODES_PER_STEP: u32 = 128;
const TERMS_PER_COMMIT: usize = 4096;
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
        for entries in step.commits.into_iter().filter(|entries| !entries.is_empty()) {
            match self.writer.write_for_hub(Write::Index(entries.clone())).await {
                Err(error) if error.is_refused_by_store() => self.add_one_by_one(entries).await?,
                written => written?,
            }
        }
        Ok(step.has_more)
    }

    /// Leaves out the terms that the store refuses, so that they hold up no other message's.
    async fn add_one_by_one(&self, entries: Vec<NewTerms>) -> Result<(), HubError> {
        let add = |entry| self.writer.write_for_hub(Write::Index(vec![entry]));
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
    commits: Vec<Vec<NewTerms>>,
    has_more: bool,
}

/// Reads nodes until they fill a commit. The last of them may fill several more.
fn read_step(store: &dyn Store, tenant: Option<&str>) -> Result<Step, StoreError> {
    let unindexed = store.unindexed(tenant, NODES_PER_STEP)?;
    let mut entries = Vec::new();
    let mut room = TERMS_PER_COMMIT;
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
            if found.node != ROOT && terms.len() > room {
                let commits = [entries].into_iter().chain(in_commits(found, &terms));
                return Ok(Step { commits: commits.collect(), has_more: true });
            }
            room = room.saturating_sub(terms.len());
            entries.push(NewTerms { found: found.clone(), terms, are_all: true });
        }
    }
    Ok(Step { commits: vec![entries], has_more: unindexed.len() == NODES_PER_STEP as usize })
}

fn in_commits(found: &Unindexed, terms: &[String]) -> impl Iterator<Item = Vec<NewTerms>> {
    let count = terms.len().div_ceil(TERMS_PER_COMMIT);
    terms.chunks(TERMS_PER_COMMIT).zip(1..).map(move |(terms, nth)| {
        vec![NewTerms { found: found.clone(), terms: terms.to_vec(), are_all: nth == count }]
    })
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
