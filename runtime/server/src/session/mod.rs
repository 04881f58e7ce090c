//! One viewer's stream.
//!
//! The response body reads the subscription when, and only when, the socket has room: that is the
//! backpressure. A body that has stalled is not polled at all, so the session actor watches it from
//! outside, and sends it keep-alives or evicts it.

mod line;
mod profile;
mod pulse;
mod window;

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use actix::{Actor, ActorContext, Addr, AsyncContext, Handler, Message};
use actix_web::body::{BodySize, MessageBody};
use actix_web::http::header;
use actix_web::{HttpResponse, HttpResponseBuilder};
use bytes::Bytes;
use futures::StreamExt;
use line::Place;
pub(crate) use profile::{Profile, unnumbered};
use pulse::{Pulse, Verdict};
use runbus_bus::Subscription;
use runbus_protocol::sse;
pub(crate) use window::StreamQuery;
use window::Window;

use crate::auth::Revocation;
use crate::request::Request;

/// actix copies what it is given into the connection's buffer, which keeps its largest size.
const PIECE_BYTES: usize = 32 << 10;

/// What the body and the actor share. Both live on the connection's thread.
struct Session {
    /// `None` once the viewer has been evicted.
    subscription: Option<Subscription>,
    profile: Profile,
    window: Option<Box<Window>>,
    /// Read from the subscription and not yet handed to the socket.
    unsent: Bytes,
    /// Set while the body waits for events, and not for the socket.
    waiting: Option<Waker>,
    has_sent: bool,
}

struct SessionActor {
    session: Rc<RefCell<Session>>,
    pulse: Pulse,
    revocation: Revocation,
}

struct SessionBody {
    session: Rc<RefCell<Session>>,
    actor: Addr<SessionActor>,
    place: Place,
}

/// The body has been dropped.
struct Gone;

/// Streams `subscription` to the caller. The headers go out at once.
pub(crate) fn respond(
    request: &Request,
    mut response: HttpResponseBuilder,
    subscription: Subscription,
    profile: Profile,
) -> HttpResponse {
    let limits = request.hub.limits();
    let window = request.merge_window.map(|length| Box::new(Window::new(length)));
    let profile = profile.starting_after(subscription.position()).merging(window.is_some());
    response.insert_header((header::CONTENT_TYPE, profile.media_type()));
    response
        .insert_header((header::CACHE_CONTROL, "no-cache, no-transform"))
        .insert_header(("x-accel-buffering", "no"));

    let session = Session {
        subscription: Some(subscription),
        profile,
        window,
        unsent: Bytes::new(),
        waiting: None,
        has_sent: false,
    };
    let session = Rc::new(RefCell::new(session));
    let pulse = Pulse::new(Instant::now(), limits.keep_alive_interval, limits.viewer_timeout);
    let actor = SessionActor {
        session: session.clone(),
        pulse,
        revocation: request.principal.revocation.clone(),
    }
    .start();
    response.body(SessionBody { session, actor, place: Place::new() })
}

impl Actor for SessionActor {
    type Context = actix::Context<Self>;

    fn started(&mut self, context: &mut Self::Context) {
        context.run_interval(self.pulse.period(), Self::check);
    }
}

impl SessionActor {
    fn check(&mut self, context: &mut actix::Context<Self>) {
        let session = &mut *self.session.borrow_mut();
        let verdict = self.pulse.check(
            Instant::now(),
            std::mem::take(&mut session.has_sent),
            session.waiting.is_some(),
        );
        if verdict == Verdict::Evict || self.revocation.is_revoked() {
            tracing::debug!(stalled = verdict == Verdict::Evict, "evicted a viewer");
            (session.subscription, session.unsent) = (None, Bytes::new());
            context.stop();
        } else if verdict == Verdict::KeepAlive && session.profile.media_type() == sse::MEDIA_TYPE {
            session.unsent = Bytes::from_static(sse::KEEP_ALIVE);
        } else {
            return;
        }
        session.waiting.take().into_iter().for_each(Waker::wake);
    }
}

impl Message for Gone {
    type Result = ();
}

impl Handler<Gone> for SessionActor {
    type Result = ();

    fn handle(&mut self, Gone: Gone, context: &mut Self::Context) {
        context.stop();
    }
}

impl MessageBody for SessionBody {
    /// An error breaks the connection. A clean end would look like success to the official client.
    type Error = Box<dyn std::error::Error>;

    fn size(&self) -> BodySize {
        BodySize::Stream
    }

    fn poll_next(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        let session = &mut *self.session.borrow_mut();
        let subscription = session.subscription.as_mut().ok_or("the viewer was evicted")?;
        while session.unsent.is_empty() {
            let next = self.place.poll(context, |context| match &mut session.window {
                Some(window) => window.poll_gathered(subscription, context),
                None => subscription.poll_next_unpin(context),
            });
            match next? {
                Poll::Ready(Some(frames)) => session.unsent = session.profile.render(frames),
                Poll::Ready(None) if let Some(last) = session.profile.finish() => {
                    session.unsent = last
                }
                Poll::Ready(None) => return Poll::Ready(None),
                Poll::Pending => {
                    session.waiting = Some(context.waker().clone());
                    return Poll::Pending;
                }
            }
        }
        (session.waiting, session.has_sent) = (None, true);
        let piece = match session.unsent.len() {
            // Taking all of it lets go of the buffer that it is part of.
            ..=PIECE_BYTES => std::mem::take(&mut session.unsent),
            _ => session.unsent.split_to(PIECE_BYTES),
        };
        Poll::Ready(Some(Ok(piece)))
    }
}

impl Drop for SessionBody {
    fn drop(&mut self) {
        self.session.borrow_mut().subscription = None;
        self.actor.do_send(Gone);
    }
}
