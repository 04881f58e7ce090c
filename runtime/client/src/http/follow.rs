//! Reading every run of a thread, over as many HTTP responses as it takes.
//!
//! Snapshots have no ids of their own, so a stream cannot be resumed in the middle of them. They
//! are held back until the id that follows them, and dropped if the connection breaks before it.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, RequestBuilder, Url};
use runbus_protocol::Reader;
use tokio::time::Instant;

use super::outage::Outage;
use super::{HttpAgent, routes};
use crate::body::{Body, Frame};
use crate::{Error, Event, EventStream, Rejection};

impl HttpAgent {
    /// A thread on a runbus hub as snapshots, and then every later run, whoever starts it.
    ///
    /// Each run brings the messages that began it, so a [`Conversation`](crate::Conversation) that
    /// is given these events stays equal to the thread. The stream waits for a thread that does not
    /// exist yet, and ends when the thread is deleted.
    pub fn follow(&self, thread_id: &str) -> EventStream {
        let mut url = routes::below(&routes::thread(&self.url, thread_id), &["events"]);
        url.set_query(Some("follow=true&wait=true"));
        let events = |follower: Follower| {
            stream::try_unfold(follower, async |mut follower| {
                Ok(follower.next().await?.map(|event| (event, follower)))
            })
        };
        stream::once(Follower::open(self.clone(), url)).map_ok(events).try_flatten().fuse().boxed()
    }

    fn follow_request(&self, url: &Url) -> RequestBuilder {
        Self::accepting_events(self.request(Method::GET, url.clone()), false)
    }
}

struct Follower {
    agent: HttpAgent,
    url: Url,
    body: Body,
    opened: Instant,
    reader: Reader,
    held: Vec<Event>,
    ready: VecDeque<Event>,
    last_id: Option<Arc<str>>,
    outage: Option<Outage>,
}

impl Follower {
    async fn open(agent: HttpAgent, url: Url) -> Result<Self, Error> {
        let response = Rejection::check(agent.follow_request(&url).send().await?).await?;
        Ok(Self {
            body: Body::new(response, agent.limits.max_event_bytes),
            opened: Instant::now(),
            reader: Reader::new(agent.limits, &crate::fresh_id()),
            held: Vec::new(),
            ready: VecDeque::new(),
            last_id: None,
            outage: None,
            agent,
            url,
        })
    }

    async fn next(&mut self) -> Result<Option<Event>, Error> {
        while self.ready.is_empty() {
            let cause = match self.body.next().await.map_err(Error::from) {
                Ok(Some(frames)) => {
                    for frame in frames.into_iter().filter(|frame| !frame.is_unterminated) {
                        self.take(frame)?;
                    }
                    continue;
                }
                Ok(None) => match self.body.other_content() {
                    Some(content) if self.last_id.is_none() => Error::NotAgUi(content.name),
                    _ => Error::Truncated,
                },
                Err(error) => error,
            };
            if !self.reconnect(cause).await? {
                return Ok(None);
            }
        }
        Ok(self.ready.pop_front())
    }

    fn take(&mut self, frame: Frame) -> Result<(), Error> {
        self.reader.read(&frame.json, |event| {
            self.held.push(Event::from_json(event.json())?);
            Ok(())
        })?;
        let new_id = frame.id.filter(|id| Some(id) != self.last_id.as_ref());
        // A whole run of snapshots does no harm if it comes again.
        if new_id.is_some() || self.reader.is_complete() {
            self.ready.extend(self.held.drain(..));
            self.outage = None;
        }
        self.last_id = new_id.or(self.last_id.take());
        Ok(())
    }

    /// Goes on from the last id. Returns `false` if the thread has been deleted.
    async fn reconnect(&mut self, cause: Error) -> Result<bool, Error> {
        if !cause.is_retryable() {
            return Err(cause);
        }
        if !self.held.is_empty() {
            // Snapshots begin between runs, so a new reader is where the old one was before them.
            self.held.clear();
            self.reader = Reader::new(self.agent.limits, &crate::fresh_id());
        }
        let mut request = self.agent.follow_request(&self.url);
        if let Some(id) = &self.last_id {
            request = request.header("last-event-id", &**id);
        }
        let mut outage = Outage::after(self.outage.take(), self.opened);
        match outage.retry(request, self.agent.reconnect_window).await.ok_or(cause)? {
            Ok(response) => {
                self.body = Body::new(response, self.agent.limits.max_event_bytes);
                self.opened = Instant::now();
                self.outage = Some(outage);
                Ok(true)
            }
            Err(Error::Rejected(rejection)) if is_deletion(&rejection) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// A thread that has been begun again under the same id does not know the old one's positions.
fn is_deletion(rejection: &Rejection) -> bool {
    matches!(rejection.code.as_deref(), Some("unknown_thread" | "unknown_position"))
}
