//! One run's events, over as many HTTP responses as it takes.
//!
//! Each event is handed over once and in order. The stream ends without an error only after a
//! terminal event. The request that starts a run is never sent twice.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use runbus_protocol::{Code, EventType, Reader};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::{HttpAgent, routes};
use crate::wire::{Body, Frame};
use crate::{Error, Event, EventStream, Rejection};

/// How long a body may stay silent after the run's terminal event. A late `RUN_ERROR` may yet come.
const LINGER: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Where a run lives on its hub: unknown until the headers come, and then `None` for other servers.
pub(super) type RunUrl = tokio::sync::watch::Sender<Option<Option<Url>>>;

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
    /// Frames that a response from the run's start repeats.
    frames_to_skip: u64,
    /// The run that was asked for, and whether it is the stream's newest.
    asked: Option<String>,
    is_in_asked_run: bool,
    outage: Option<Outage>,
}

/// A stretch of failed attempts to go on.
struct Outage {
    began: Instant,
    pause: Duration,
}

impl Connection {
    pub fn stream(
        agent: HttpAgent,
        request: RequestBuilder,
        run_url: Arc<RunUrl>,
        asked: Option<String>,
    ) -> EventStream {
        let events = |connection: Self| {
            stream::try_unfold(connection, async |mut connection| {
                Ok(connection.next().await?.map(|event| (event, connection)))
            })
        };
        let opening = Self::open(agent, request, run_url, asked);
        stream::once(opening).map_ok(events).try_flatten().fuse().boxed()
    }

    async fn open(
        agent: HttpAgent,
        request: RequestBuilder,
        run_url: Arc<RunUrl>,
        asked: Option<String>,
    ) -> Result<Self, Error> {
        let response = Rejection::check(request.send().await?).await?;
        let named = routes::run_of(&agent.url, &response);
        run_url.send_modify(|known| *known = Some(named.or(known.take().flatten())));
        Ok(Self {
            body: Body::new(response, agent.limits.max_event_bytes),
            opened: Instant::now(),
            frames: VecDeque::new(),
            events: VecDeque::new(),
            reader: Reader::new(agent.limits, &crate::fresh_id()),
            frames_taken: 0,
            last_id: None,
            frames_to_skip: 0,
            is_in_asked_run: false,
            outage: None,
            agent,
            run_url,
            asked,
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
                self.is_in_asked_run = event.text("runId").as_deref() == self.asked.as_deref();
            }
            self.events.push_back(Event::from_json(event.json())?);
            Ok(())
        });
        match read {
            // A cut in mid-frame is the fault of the connection, not of the agent.
            Err(violation)
                if frame.is_unterminated
                    && violation.code == Code::InvalidJson
                    && !self.is_settled() =>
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
    fn is_settled(&self) -> bool {
        self.is_in_asked_run && self.reader.is_complete()
    }

    /// Gets more frames, or a response that will have more. `false` is the stream's proper end.
    async fn read(&mut self) -> Result<bool, Error> {
        let read = match self.is_settled() {
            true => timeout(LINGER, self.body.next()).await.unwrap_or(Ok(None)),
            false => self.body.next().await,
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
        match cause.is_retryable() {
            true => self.reconnect(cause).await,
            false => Err(cause),
        }
    }

    /// Tries to go on until the window has passed, and then fails with `cause`.
    async fn reconnect(&mut self, cause: Error) -> Result<bool, Error> {
        // A connection that lasted was no failed attempt, even if the run was quiet all along.
        let unrelieved = self.outage.take().filter(|_| self.opened.elapsed() < LONGEST_PAUSE);
        let mut outage =
            unrelieved.unwrap_or(Outage { began: Instant::now(), pause: Duration::ZERO });
        let deadline = later(outage.began, self.agent.reconnect_window);
        let mut asked_pause = Duration::ZERO;
        while let Some(request) = self.request_for_the_rest() {
            // Jitter keeps a restarted hub's clients from all coming back at once.
            let pause = outage.pause.mul_f64(0.5 + fastrand::f64() / 2.0).max(asked_pause);
            outage.pause = (outage.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            let next_try = later(Instant::now(), pause);
            if next_try >= deadline {
                break;
            }
            sleep_until(next_try).await;
            let attempt = async { Rejection::check(request.send().await?).await };
            match timeout_at(deadline, attempt).await {
                Ok(Ok(response)) if response.status() == StatusCode::NO_CONTENT => {
                    return if self.reader.is_complete() { Ok(false) } else { Err(cause) };
                }
                Ok(Ok(response)) => {
                    self.outage = Some(outage);
                    return if self.go_on_with(response) { Ok(true) } else { Err(cause) };
                }
                Ok(Err(error)) if error.is_retryable() => {
                    asked_pause = error.retry_after().unwrap_or_default();
                }
                Ok(Err(_)) | Err(_) => break,
            }
        }
        Err(cause)
    }

    /// The request that continues this stream, if its server and its position allow one.
    fn request_for_the_rest(&self) -> Option<RequestBuilder> {
        let run = self.run_url.borrow().clone()??;
        let request = self.agent.request(Method::GET, routes::below(&run, &["events"]));
        let request = HttpAgent::accepting_events(request, self.body.is_protobuf());
        match &self.last_id {
            Some(id) => Some(request.header("last-event-id", &**id)),
            // Counting frames cannot give an id: an event with no encoding has an id and no frame.
            None if self.body.is_protobuf() => Some(request),
            // A thread's stream has no position until its snapshots are over.
            None => self.is_at_start().then_some(request),
        }
    }

    fn is_at_start(&self) -> bool {
        self.frames_taken == 0 && self.asked.is_some()
    }

    fn go_on_with(&mut self, response: Response) -> bool {
        let body = Body::new(response, self.agent.limits.max_event_bytes);
        if body.is_protobuf() != self.body.is_protobuf() {
            return false;
        }
        self.frames_to_skip = if body.is_protobuf() { self.frames_taken } else { 0 };
        (self.body, self.opened) = (body, Instant::now());
        true
    }
}

/// `wait` after `from`, cut to a year so that no setting or header overflows the clock.
fn later(from: Instant, wait: Duration) -> Instant {
    from + wait.min(Duration::from_secs(365 * 24 * 3600))
}
