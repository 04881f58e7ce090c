//! The bounded buffer between a session actor and its response body.
//!
//! Both ends live on one OS thread, so they share the buffer without a lock. It holds references to
//! bytes, and never copies them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::error::Error;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use actix_web::body::{BodySize, MessageBody};
use bytes::Bytes;
use runbus_bus::HubError;

/// The transport has room while it holds less than this. That is enough for a viewer who is behind
/// to get many small batches in one write.
const CAPACITY_BYTES: usize = 64 << 10;
/// actix copies what it is given into the connection's buffer, which keeps its largest size. So a
/// larger batch is handed over in pieces.
const PIECE_BYTES: usize = 32 << 10;

/// The actor's end. Dropping it before [`Transport::close`] discards what is unsent and breaks the
/// connection, since the official client would take a clean end for success.
pub(super) struct Transport(Rc<RefCell<Buffer>>);

/// The connection's end. actix polls it only when the socket can take more.
pub(super) struct ResponseBody(Rc<RefCell<Buffer>>);

#[derive(Debug, PartialEq)]
pub(super) enum Room {
    Available,
    /// The viewer has left, so there will never be room again.
    Disconnected,
}

struct Buffer {
    unsent: VecDeque<Bytes>,
    unsent_bytes: usize,
    /// How the body ends once everything has been sent.
    ending: Option<Result<(), Box<dyn Error>>>,
    has_progressed: bool,
    is_disconnected: bool,
    actor: Waiter,
    body: Waiter,
}

/// A task that may be waiting for the other end. Its waker is kept from one wait to the next, so
/// that it is not cloned for each batch.
struct Waiter {
    waker: Waker,
    is_waiting: bool,
}

pub(super) fn pair() -> (Transport, ResponseBody) {
    let waiter = || Waiter { waker: Waker::noop().clone(), is_waiting: false };
    let buffer = Rc::new(RefCell::new(Buffer {
        unsent: VecDeque::new(),
        unsent_bytes: 0,
        ending: None,
        has_progressed: false,
        is_disconnected: false,
        actor: waiter(),
        body: waiter(),
    }));
    (Transport(buffer.clone()), ResponseBody(buffer))
}

impl Transport {
    /// Waits for room. Whatever this returns, `task` is woken if the viewer leaves.
    pub fn poll_room(&self, task: &Context<'_>) -> Poll<Room> {
        let buffer = &mut *self.0.borrow_mut();
        buffer.actor.waker.clone_from(task.waker());
        if buffer.is_disconnected {
            return Poll::Ready(Room::Disconnected);
        }
        buffer.actor.is_waiting = buffer.unsent_bytes >= CAPACITY_BYTES;
        if buffer.actor.is_waiting { Poll::Pending } else { Poll::Ready(Room::Available) }
    }

    /// Accepts `bytes` whether or not there is room.
    pub fn send(&self, bytes: Bytes) {
        if !bytes.is_empty() {
            let buffer = &mut *self.0.borrow_mut();
            buffer.unsent_bytes += bytes.len();
            buffer.unsent.push_back(bytes);
            buffer.body.wake();
        }
    }

    /// Ends the body after what is still unsent. An error then breaks the connection.
    pub fn close(&self, ending: Result<(), HubError>) {
        let buffer = &mut *self.0.borrow_mut();
        buffer.ending = Some(ending.map_err(Into::into));
        buffer.body.wake();
    }

    /// Says whether the socket has taken anything since the last call.
    pub fn take_progress(&self) -> bool {
        std::mem::take(&mut self.0.borrow_mut().has_progressed)
    }

    /// Whether the socket has taken everything and asked for more.
    pub fn is_drained(&self) -> bool {
        self.0.borrow().body.is_waiting
    }

    /// Frees the memory that a burst of small batches left behind.
    pub fn shrink(&self) {
        self.0.borrow_mut().unsent.shrink_to_fit();
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        let buffer = &mut *self.0.borrow_mut();
        if buffer.ending.is_none() {
            buffer.unsent = VecDeque::new();
            buffer.ending = Some(Err("the viewer was evicted".into()));
            buffer.body.wake();
        }
    }
}

impl MessageBody for ResponseBody {
    type Error = Box<dyn Error>;

    fn size(&self) -> BodySize {
        BodySize::Stream
    }

    fn poll_next(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        let buffer = &mut *self.0.borrow_mut();
        let piece = match buffer.unsent.front_mut() {
            Some(first) if first.len() > PIECE_BYTES => Some(first.split_to(PIECE_BYTES)),
            _ => buffer.unsent.pop_front(),
        };
        if let Some(piece) = piece {
            buffer.unsent_bytes -= piece.len();
            buffer.has_progressed = true;
            return Poll::Ready(Some(Ok(piece)));
        }
        if let Some(ending) = &mut buffer.ending {
            return Poll::Ready(std::mem::replace(ending, Ok(())).err().map(Err));
        }
        buffer.body.waker.clone_from(task.waker());
        buffer.body.is_waiting = true;
        buffer.actor.wake();
        Poll::Pending
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        let buffer = &mut *self.0.borrow_mut();
        buffer.is_disconnected = true;
        buffer.actor.waker.wake_by_ref();
    }
}

impl Waiter {
    fn wake(&mut self) {
        if std::mem::take(&mut self.is_waiting) {
            self.waker.wake_by_ref();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct WakeCount(AtomicUsize);

    impl Wake for WakeCount {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    /// Takes all that the body has. Returns the pieces, and whether it ended cleanly, if it ended.
    fn drain(body: &mut ResponseBody) -> (Vec<Bytes>, Option<bool>) {
        let mut pieces = Vec::new();
        loop {
            match Pin::new(&mut *body).poll_next(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Some(Ok(piece))) => pieces.push(piece),
                Poll::Ready(end) => return (pieces, Some(end.is_none())),
                Poll::Pending => return (pieces, None),
            }
        }
    }

    #[test]
    fn the_actor_is_woken_only_when_a_full_transport_drains_or_the_viewer_leaves() {
        let wakes = Arc::new(WakeCount::default());
        let waker = Waker::from(wakes.clone());
        let task = Context::from_waker(&waker);
        let (transport, mut body) = pair();

        transport.send("small".into());
        assert_eq!(transport.poll_room(&task), Poll::Ready(Room::Available));
        drain(&mut body);
        assert_eq!(wakes.0.load(Relaxed), 0);

        let large = Bytes::from(vec![0; CAPACITY_BYTES]);
        transport.send(large.clone());
        assert_eq!(transport.poll_room(&task), Poll::Pending);
        let (pieces, _) = drain(&mut body);
        assert_eq!(pieces.len(), CAPACITY_BYTES / PIECE_BYTES);
        assert_eq!(pieces[0].as_ptr(), large.as_ptr(), "the bytes were copied");
        assert_eq!(wakes.0.load(Relaxed), 1);

        drop(body);
        assert_eq!(wakes.0.load(Relaxed), 2);
        assert_eq!(transport.poll_room(&task), Poll::Ready(Room::Disconnected));
    }

    #[test]
    fn only_a_transport_that_was_closed_without_an_error_ends_cleanly() {
        let end_with = |ending: Option<Result<(), HubError>>| {
            let (transport, mut body) = pair();
            transport.send("last".into());
            if let Some(ending) = ending {
                transport.close(ending);
            }
            drop(transport);
            drain(&mut body)
        };
        assert_eq!(end_with(Some(Ok(()))), (vec!["last".into()], Some(true)));
        assert_eq!(end_with(Some(Err(HubError::ShuttingDown))), (vec!["last".into()], Some(false)));
        assert_eq!(end_with(None), (vec![], Some(false)));
    }
}
