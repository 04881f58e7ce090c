//! The session actor, which owns one viewer for as long as there are events to send it.
//!
//! It stops when the stream has ended, when the viewer has left, or to evict the viewer. However it
//! stops, even by a panic in its dialect, it drops the subscription and the transport. A transport
//! that is dropped before its stream has ended breaks the connection.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use actix::{Actor, ActorContext, ActorFuture, ActorFutureExt, AsyncContext, WrapFuture};
use futures::StreamExt;
use runbus_bus::{HubError, Subscription};
use runbus_protocol::dialect::Dialect;
use runbus_protocol::sse::Frames;
use tokio::time::Sleep;

use super::idle_timer::{Action, Activity, IdleTimer};
use super::merge_window::MergeWindow;
use super::transport::{self, ResponseBody, Room, Transport};
use super::wake_queue::QueuedWaker;
use crate::auth::Revocation;
use crate::request::Request;

pub(super) struct SessionActor {
    /// The viewer's position in the log.
    subscription: Subscription,
    merging: Option<Box<Merging>>,
    dialect: Box<dyn Dialect>,
    transport: Transport,
    queued_waker: QueuedWaker,
    idle_timer: IdleTimer,
    revocation: Revocation,
}

/// What only a viewer with `?mergeMs` needs. It is boxed so that other viewers do not pay for it.
struct Merging {
    window: MergeWindow,
    /// Wakes the actor when the window opens.
    timer: Pin<Box<Sleep>>,
}

/// The actor's main task, which moves events from the subscription to the transport.
struct SendEvents;

impl SessionActor {
    /// Starts an actor on this OS thread, and returns the response body that it writes to.
    pub fn spawn(
        request: &Request,
        subscription: Subscription,
        mut dialect: Box<dyn Dialect>,
    ) -> ResponseBody {
        let limits = request.hub.limits();
        let now = Instant::now();
        let (transport, body) = transport::pair();
        transport.send(dialect.begin());
        let merging = request.merge_window.map(|length| {
            let timer = Box::pin(tokio::time::sleep_until(now.into()));
            Box::new(Merging { window: MergeWindow::new(length), timer })
        });
        let mut actor = Self {
            subscription,
            merging,
            dialect,
            transport,
            queued_waker: QueuedWaker::new(),
            idle_timer: IdleTimer::new(now, limits.keep_alive_interval, limits.viewer_timeout),
            revocation: request.principal.revocation.clone(),
        };
        // The actor's own task first runs after the headers have been written. Sending once here
        // lets the events that are ready share that write.
        if actor.send_events(&mut Context::from_waker(Waker::noop())).is_pending() {
            actor.start();
        }
        body
    }

    /// Sends events until the transport is full or none is ready. Returns `Ready` when the session
    /// is over.
    fn send_events(&mut self, task: &mut Context<'_>) -> Poll<()> {
        while ready!(self.transport.poll_room(task)) == Room::Available {
            let ending = match ready!(self.poll_frames(task)) {
                Some(Ok(frames)) => {
                    self.transport.send(self.dialect.render(frames));
                    continue;
                }
                Some(Err(error)) => Err(error),
                None => Ok(()),
            };
            if let Some(frames) = self.merging.as_mut().and_then(|merging| merging.window.take()) {
                self.transport.send(self.dialect.render(frames));
            }
            if ending.is_ok() {
                self.transport.send(self.dialect.finish());
            }
            self.transport.close(ending);
            break;
        }
        Poll::Ready(())
    }

    /// Reads the next batch, which for a viewer with `?mergeMs` is all that has come since the
    /// last.
    fn poll_frames(&mut self, task: &Context<'_>) -> Poll<Option<Result<Frames, HubError>>> {
        self.queued_waker.poll(task, |queued| match &mut self.merging {
            Some(merging) => merging.poll_merged(&mut self.subscription, queued),
            None => self.subscription.poll_next_unpin(queued),
        })
    }

    /// actix has no write timeout, and does not poll a response body whose socket is full. So this
    /// check is what notices a viewer who has stopped reading.
    fn check(&mut self, context: &mut actix::Context<Self>) {
        let activity = if self.transport.take_progress() {
            Activity::Sent
        } else if self.transport.is_drained() {
            Activity::Quiet
        } else {
            Activity::Stalled
        };
        let action = self.idle_timer.check(Instant::now(), activity);
        if action == Action::Evict || self.revocation.is_revoked() {
            tracing::debug!(stalled = action == Action::Evict, "evicted a viewer");
            context.stop();
        } else if action == Action::KeepAlive {
            self.transport.send(self.dialect.keep_alive());
        } else if activity == Activity::Quiet {
            self.transport.shrink();
        }
    }
}

impl Merging {
    /// When the subscription ends, its last frames are left in the window for the actor to take.
    fn poll_merged(
        &mut self,
        subscription: &mut Subscription,
        task: &mut Context<'_>,
    ) -> Poll<Option<Result<Frames, HubError>>> {
        if let Some(opens_at) = self.window.closed_until(Instant::now()) {
            self.timer.as_mut().reset(opens_at.into());
            ready!(self.timer.as_mut().poll(task));
        }
        let merged = loop {
            match subscription.poll_next_unpin(task) {
                Poll::Ready(Some(Ok(frames))) => {
                    if let Some(merged) = self.window.add(&frames) {
                        break Some(merged);
                    }
                }
                Poll::Pending => break self.window.caught_up(Instant::now()),
                end => return end,
            }
        };
        merged.map_or(Poll::Pending, |merged| Poll::Ready(Some(Ok(merged))))
    }
}

impl Actor for SessionActor {
    type Context = actix::Context<Self>;

    fn started(&mut self, context: &mut Self::Context) {
        context.spawn(SendEvents);
        if let Some(user) = self.revocation.user.clone() {
            context.spawn(user.blocked().into_actor(self).map(|(), _, context| context.stop()));
        }
        context.run_interval(self.idle_timer.period(), Self::check);
    }
}

impl ActorFuture<SessionActor> for SendEvents {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut SessionActor,
        context: &mut actix::Context<SessionActor>,
        task: &mut Context<'_>,
    ) -> Poll<()> {
        actor.send_events(task).map(|()| context.stop())
    }
}

impl Drop for SessionActor {
    /// AG-UI's specification asks for a warning whenever a downgrade loses something.
    fn drop(&mut self) {
        let lost = self.dialect.losses();
        if !lost.is_empty() {
            tracing::warn!(?lost, "a viewer's dialect had no form for part of its stream");
        }
    }
}
