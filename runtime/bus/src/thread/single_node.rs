//! The ownership of a hub that has its store to itself. It owns every thread, and only has to know
//! which runs were left open, by the last process or in an earlier epoch.

use std::collections::HashMap;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use runbus_store::cluster::SlotRequest;
use runbus_store::{RunKey, RunRecord, RunSelector, Store, StoreError, ThreadKey};
use tokio::sync::{Mutex, MutexGuard};
use uuid::Uuid;

use super::{Ownership, ThreadError};
use crate::error::HubError;
use crate::log::{LogReader, LogWriter};

pub(crate) struct SingleNode {
    reader: LogReader,
    writer: LogWriter,
    left_open: Mutex<LeftOpen>,
}

/// The runs that were open at one moment, until a claim has found them closed.
#[derive(Default)]
struct LeftOpen {
    /// The epoch of that moment. Without one, the store must be read again.
    epoch: Option<u64>,
    by_thread: HashMap<ThreadKey, Vec<Uuid>>,
}

impl SingleNode {
    pub fn new(reader: LogReader, writer: LogWriter) -> Self {
        Self { reader, writer, left_open: Mutex::default() }
    }

    /// Reads the store once in each epoch. Every start claims its thread first, so none can pass a
    /// run that an earlier epoch has left open.
    async fn left_open(&self) -> Result<MutexGuard<'_, LeftOpen>, HubError> {
        let mut left_open = self.left_open.lock().await;
        let epoch = Some(self.writer.epoch());
        self.writer.check_accepts_writes()?;
        if left_open.epoch != epoch {
            let mut by_thread: HashMap<_, Vec<_>> = HashMap::new();
            for run in self.reader.read(|store| store.open_runs()).await? {
                by_thread.entry(RunKey::from(&run).thread).or_default().push(run.id);
            }
            *left_open = LeftOpen { epoch, by_thread };
        }
        Ok(left_open)
    }

    async fn left_open_on(&self, thread: &ThreadKey) -> Result<Vec<RunRecord>, HubError> {
        let Some(ids) = self.left_open().await?.by_thread.get(thread).cloned() else {
            return Ok(Vec::new());
        };
        let key = thread.clone();
        let wanted = ids.clone();
        let open = self.reader.read(move |store| still_open(store, &key, &wanted)).await?;
        let by_thread = &mut self.left_open.lock().await.by_thread;
        if open.is_empty() && by_thread.get(thread) == Some(&ids) {
            by_thread.remove(thread);
        }
        Ok(open)
    }
}

impl Ownership for SingleNode {
    fn has_peers(&self) -> bool {
        false
    }

    fn claim<'a>(
        &'a self,
        thread: &'a ThreadKey,
    ) -> BoxFuture<'a, Result<Vec<RunRecord>, ThreadError>> {
        Box::pin(async { Ok(self.left_open_on(thread).await?) })
    }

    fn release<'a>(&'a self, _: &'a ThreadKey) -> BoxFuture<'a, ()> {
        ready(()).boxed()
    }

    fn take_slot<'a>(&'a self, _: &'a SlotRequest<'a>) -> BoxFuture<'a, Result<(), HubError>> {
        ready(Ok(())).boxed()
    }

    /// A run that has yet to be recovered counts, so that whoever asks claims its thread.
    fn has_remote_runs<'a>(
        &'a self,
        thread: &'a ThreadKey,
    ) -> BoxFuture<'a, Result<bool, HubError>> {
        Box::pin(async {
            // During an outage, a thread can be read as the store has it.
            Ok(self.left_open_on(thread).await.is_ok_and(|open| !open.is_empty()))
        })
    }

    fn orphans(&self) -> BoxFuture<'_, Result<Vec<ThreadKey>, HubError>> {
        Box::pin(async { Ok(self.left_open().await?.by_thread.keys().cloned().collect()) })
    }

    fn note_orphan(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { self.left_open.lock().await.epoch = None })
    }
}

fn still_open(
    store: &dyn Store,
    thread: &ThreadKey,
    ids: &[Uuid],
) -> Result<Vec<RunRecord>, StoreError> {
    let mut open = Vec::new();
    for id in ids {
        let run = store.run(thread, RunSelector::Id(&id.to_string()))?;
        open.extend(run.filter(|run| run.id == *id && run.ended_at.is_none()));
    }
    Ok(open)
}
