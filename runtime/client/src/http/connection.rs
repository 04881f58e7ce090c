//! Reading one run's events, over as many HTTP responses as it takes.
//!
//! Each event is delivered once and in order. The stream ends without an error only after a
//! terminal event. The request that starts a run is never sent twice.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use runbus_protocol::{Code, EventType, Reader};
use tokio::time::{Instant, timeout};

use super::outage::Outage;
use super::{HttpAgent, routes};
use crate::body::{Body, Frame};
use crate::{Error, Event, EventStream, Rejection};

/// How long a body may stay silent after the run's terminal event. A late `RUN_ERROR` may yet come.
const LINGER: Duration = Duration::from_secs(5);

/// Where a run can be resumed and cancelled.
#[derive(Clone, PartialEq)]
pub(super) enum RunLocation {
    /// The response's headers have not come yet.
    Unknown,
    /// The server is not a runbus hub, so the run has no URL.
    NotAHub,
    Hub(Url),
}

/// Shares a run's location between its stream and a call that wants to cancel it.
pub(super) type RunUrl = tokio::sync::watch::Sender<RunLocation>;

pub(super) struct Connection {
    agent: HttpAgent,
    run_url: Arc<RunUrl>,
    body: Body,
    opened: Instant,
    frames: VecDeque<Frame>,
    events: VecDeque<Event>,
    reader: Reader,
    frames_taken: u64,
    last_id: Option<Arc<str>>,
    /// How many frames the current response repeats, because it began again at the start of the
    /// run.
    frames_to_skip: u64,
    /// The id of the run that was asked for. There is none when attaching to a thread.
    requested_run: Option<String>,
    /// Whether the stream's newest run is the requested one.
    is_in_requested_run: bool,
    outage: Option<Outage>,
}

impl Connection {
    pub fn stream(
        agent: HttpAgent,
        request: RequestBuilder,
        run_url: Arc<RunUrl>,
        requested_run: Option<String>,
    ) -> EventStream {
        let events = |connection: Self| {
            stream::try_unfold(connection, async |mut connection| {
                Ok(connection.next().await?.map(|event| (event, connection)))
            })
        };
        let opening = Self::open(agent, request, run_url, requested_run);
        stream::once(opening).map_ok(events).try_flatten().fuse().boxed()
    }

    async fn open(
        agent: HttpAgent,
        request: RequestBuilder,
        run_url: Arc<RunUrl>,
        requested_run: Option<String>,
    ) -> Result<Self, Error> {
        let response = Rejection::check(request.send().await?).await?;
        let named = routes::run_of(&agent.url, &response);
        run_url.send_modify(|location| match named {
            Some(url) => *location = RunLocation::Hub(url),
            None if *location == RunLocation::Unknown => *location = RunLocation::NotAHub,
            None => {}
        });
        Ok(Self {
            body: Body::new(response, agent.limits.max_event_bytes),
            opened: Instant::now(),
            frames: VecDeque::new(),
            events: VecDeque::new(),
            reader: Reader::new(agent.limits, &crate::fresh_id()),
            frames_taken: 0,
            last_id: None,
            frames_to_skip: 0,
            is_in_requested_run: false,
            outage: None,
            agent,
            run_url,
            requested_run,
        })
    }

    async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Ok(Some(event));
            }
            match self.frames.pop_front() {
                Some(frame) => self.take(frame)?,
                None if self.read().await? => {}
                None => return Ok(None),
            }
        }
    }

    fn take(&mut self, frame: Frame) -> Result<(), Error> {
        if self.frames_to_skip > 0 {
            self.frames_to_skip -= 1;
            return Ok(());
        }
        let read = self.reader.read(&frame.json, |event| {
            if event.kind() == Some(EventType::RunStarted) {
                self.is_in_requested_run =
                    event.text("runId").as_deref() == self.requested_run.as_deref();
            }
            self.events.push_back(Event::from_json(event.json())?);
            Ok(())
        });
        match read {
            // A frame that is cut off is the fault of the connection, not of the agent, so it is
            // read again.
            Err(violation)
                if frame.is_unterminated
                    && violation.code == Code::InvalidJson
                    && !self.has_terminal_event() =>
            {
                return Ok(());
            }
            read => read?,
        }
        self.frames_taken += 1;
        self.last_id = frame.id.or(self.last_id.take());
        self.outage = None;
        Ok(())
    }

    /// Whether the run that was asked for has ended. Replayed history does not count.
    fn has_terminal_event(&self) -> bool {
        self.is_in_requested_run && self.reader.is_complete()
    }

    /// Reads more frames, or reconnects. Returns `false` when the stream has ended properly.
    async fn read(&mut self) -> Result<bool, Error> {
        let read = if self.has_terminal_event() {
            timeout(LINGER, self.body.next()).await.unwrap_or(Ok(None))
        } else {
            self.body.next().await
        };
        let cause = match read.map_err(Error::from) {
            Ok(Some(frames)) => {
                self.frames = frames.into();
                return Ok(true);
            }
            Ok(None) if self.reader.is_complete() => return Ok(false),
            Ok(None) => match self.body.other_content() {
                // In the middle of a run, such a page is a proxy's, and the hub may yet come back.
                Some(content) if self.frames_taken == 0 => Error::NotAgUi(content.name),
                _ => Error::Truncated,
            },
            Err(error) => error,
        };
        if cause.is_retryable() { self.reconnect(cause).await } else { Err(cause) }
    }

    /// Tries to reconnect until the reconnect window has passed, and then fails with `cause`.
    async fn reconnect(&mut self, cause: Error) -> Result<bool, Error> {
        let Some(request) = self.resume_request() else { return Err(cause) };
        let mut outage = Outage::after(self.outage.take(), self.opened);
        match outage.retry(request, self.agent.reconnect_window).await {
            Some(Ok(response)) if response.status() == StatusCode::NO_CONTENT => {
                if self.reader.is_complete() { Ok(false) } else { Err(cause) }
            }
            Some(Ok(response)) => {
                self.outage = Some(outage);
                if self.continue_with(response) { Ok(true) } else { Err(cause) }
            }
            Some(Err(_)) | None => Err(cause),
        }
    }

    /// The request that continues this stream, if its server and its position allow one.
    fn resume_request(&self) -> Option<RequestBuilder> {
        let RunLocation::Hub(run) = self.run_url.borrow().clone() else { return None };
        let request = self.agent.request(Method::GET, routes::below(&run, &["events"]));
        let request = HttpAgent::accepting_events(request, self.body.is_protobuf());
        match &self.last_id {
            Some(id) => Some(request.header("last-event-id", &**id)),
            // Protobuf has no ids, and counting its frames cannot give one, since an event with no
            // encoding has an id and no frame. So the run is read again from its start.
            None if self.body.is_protobuf() => Some(request),
            // A thread's stream has no position until its snapshots are over.
            None => self.is_at_start().then_some(request),
        }
    }

    fn is_at_start(&self) -> bool {
        self.frames_taken == 0 && self.requested_run.is_some()
    }

    fn continue_with(&mut self, response: Response) -> bool {
        let body = Body::new(response, self.agent.limits.max_event_bytes);
        if body.is_protobuf() != self.body.is_protobuf() {
            return false;
        }
        self.frames_to_skip = if body.is_protobuf() { self.frames_taken } else { 0 };
        self.body = body;
        self.opened = Instant::now();
        true
    }
}
