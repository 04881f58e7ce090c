//! Applying one run's stream to a runner's transcript.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use runbus_protocol::{Conversation, Limits, Reader, Skipped, Transcript};
use tokio_util::sync::CancellationToken;

use super::subscriber::{self, Subscriber};
use crate::types::{Outcome, RunFinished};
use crate::{Error, Event, EventStream};

/// How long a server that took a cancel is given to end the run's stream.
const CANCEL_GRACE: Duration = Duration::from_secs(5);

/// Takes a runner's transcript and puts it back on drop, so that delivered events are kept however
/// the run ends.
pub(super) struct RunReader<'r> {
    transcript: &'r mut Transcript,
    subscribers: &'r [Arc<dyn Subscriber>],
    limits: Limits,
    conversation: Conversation,
    reader: Reader,
    /// The newest run's terminal event.
    terminal: Option<Event>,
}

/// A run that did not fail.
pub(super) struct Finished {
    pub event: RunFinished,
    /// The ids of the calls that it streamed or listed, and did not answer.
    pub unanswered: HashSet<String>,
}

impl<'r> RunReader<'r> {
    pub fn new(
        transcript: &'r mut Transcript,
        subscribers: &'r [Arc<dyn Subscriber>],
        limits: Limits,
    ) -> Self {
        let conversation = Conversation::new(std::mem::take(transcript), limits);
        let reader = Reader::new(limits, &crate::fresh_id());
        Self { transcript, subscribers, limits, conversation, reader, terminal: None }
    }

    /// Reads `events` to their end. On `abort` it awaits `cancel`. If the server accepts the
    /// cancel, reading continues for a while, so that the client ends up with the same messages as
    /// the server.
    pub async fn finish(
        mut self,
        events: EventStream,
        abort: &CancellationToken,
        cancel: impl Future<Output = Result<bool, Error>>,
    ) -> Result<Finished, Error> {
        let mut reading = pin!(self.read(events));
        let mut cancel = pin!(cancel);
        tokio::select! {
            biased;
            () = abort.cancelled() => {}
            read = &mut reading => return read,
        }
        // The stream must still be polled, since the cancel may be waiting for its response's
        // headers.
        tokio::select! {
            biased;
            is_accepted = &mut cancel => if is_accepted? {
                let _ = tokio::time::timeout(CANCEL_GRACE, reading).await;
            },
            _ = &mut reading => {}
        }
        Err(Error::Aborted)
    }

    async fn read(&mut self, mut events: EventStream) -> Result<Finished, Error> {
        while let Some(event) = events.try_next().await? {
            self.apply(&event)?;
            // A stream that is always ready must not keep an abort from being seen.
            tokio::task::coop::consume_budget().await;
        }
        match self.terminal.take() {
            Some(Event::RunError(error)) => Err(Error::Run(Box::new(error))),
            Some(Event::RunFinished(event)) => {
                let mut unanswered: HashSet<_> =
                    self.conversation.pending_calls().map(str::to_owned).collect();
                if let Some(Outcome::Success { pending_tool_call_ids }) = &event.outcome {
                    unanswered.extend(pending_tool_call_ids.iter().cloned());
                }
                Ok(Finished { event, unanswered })
            }
            _ => Err(Error::Truncated),
        }
    }

    /// Applies one event. It is checked again here, since it may come from any agent or middleware.
    fn apply(&mut self, event: &Event) -> Result<(), Error> {
        self.reader.read(&event.to_json(), |view| {
            let Some(kind) = view.kind() else { return Ok(()) };
            let skipped = match self.conversation.apply(view) {
                Err(Skipped::Refused(violation)) => return Err(violation),
                applied => applied.err(),
            };
            self.conversation.check_size()?;
            let event = Event::from_json(view.json())?;
            for subscriber in self.subscribers {
                subscriber::notify(&**subscriber, &event, &self.conversation, skipped.as_ref());
            }
            self.terminal = kind.is_terminal().then_some(event);
            Ok(())
        })?;
        Ok(())
    }
}

impl Drop for RunReader<'_> {
    fn drop(&mut self) {
        let empty = Conversation::new(Transcript::default(), self.limits);
        *self.transcript = std::mem::replace(&mut self.conversation, empty).into_transcript();
    }
}
