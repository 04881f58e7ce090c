//! A run's queue: many producers on any thread, one actor, bounded in bytes.
//!
//! A producer takes permits for its bytes before it queues them, and they come back only when those
//! bytes are durable. So the budget bounds the inbox, the outbox and the commit in flight together.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures::Stream;
use parking_lot::Mutex;
use runbus_protocol::Ending;
use runbus_protocol::printed::Stray;
use tokio::sync::{Semaphore, TryAcquireError, oneshot};

use crate::emitter::EmitError;
use crate::error::HubError;

/// What an item costs beyond its text: its slot in the queue, and its frame's `id:` and `data:`.
const ITEM_OVERHEAD: usize = 40;
/// About what a finding weighs when it is stored.
const FINDING_BYTES: usize = 256;
/// Single items that wait are joined up to this much, so that the actor takes the lock once for many.
const JOINED_BYTES: u32 = 16 << 10;

pub(crate) enum Delivery {
    /// Items with a line end between them. Compact JSON has none of its own.
    Lines(Vec<u8>),
    Many(Vec<Bytes>),
    Stray(Stray),
    Counted(Box<Counted>),
    Publish(Box<Publish>),
    End(Box<Ending>),
}

/// A worker's items. After a lost connection it sends some of them again.
pub(crate) struct Counted {
    pub items: Vec<Bytes>,
    /// How many items it sent before these.
    pub offset: u64,
    pub ending: Option<Ending>,
    /// Called with the number of items taken, once they are durable.
    pub on_durable: Box<dyn FnOnce(u64) + Send>,
}

/// Part of a publisher's request.
pub(crate) struct Publish {
    pub items: Vec<Bytes>,
    /// How many items the producer sent before these.
    pub offset: Option<u64>,
    /// Of the request up to here. It is stored if these items end the run.
    pub digest: u64,
    /// Whether the request is over.
    pub is_last: bool,
    /// Answered once the answer is durable.
    pub reply: oneshot::Sender<Published>,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Published {
    pub next_offset: u64,
    pub verdict: Result<(), HubError>,
    /// The stream stands at the terminal event of a run with another id. That is replayed history if
    /// more follows, and the end if the request is over.
    pub awaits_finish: bool,
}

pub(crate) struct Inbox {
    queue: Weak<Mutex<Queue>>,
    budget: Semaphore,
    capacity: u32,
}

/// The actor's end. As a stream it yields whenever there is something to take.
#[derive(Clone)]
pub(crate) struct Drain(Arc<Mutex<Queue>>);

/// The budget is its bound. A channel would cost every idle run 2 KiB.
#[derive(Default)]
struct Queue {
    deliveries: VecDeque<(Delivery, u32)>,
    /// Set only while the actor waits, so that a busy one costs its producers no wake-up.
    waker: Option<Waker>,
}

impl Inbox {
    pub fn new(capacity: u32) -> (Self, Drain) {
        let (drain, capacity) = (Drain(Arc::default()), capacity.max(1));
        let queue = Arc::downgrade(&drain.0);
        (Self { queue, budget: Semaphore::new(capacity as usize), capacity }, drain)
    }

    /// Queues `delivery`, waiting for room.
    pub async fn send(&self, delivery: Delivery) -> Result<(), EmitError> {
        let permits = self.permits_for(&delivery);
        self.budget.acquire_many(permits).await.map_err(|_| EmitError::Ended)?.forget();
        self.push(delivery, permits);
        Ok(())
    }

    pub fn try_send(&self, delivery: Delivery) -> Result<(), (EmitError, Delivery)> {
        let permits = self.permits_for(&delivery);
        match self.budget.try_acquire_many(permits) {
            Ok(permit) => permit.forget(),
            Err(TryAcquireError::NoPermits) => return Err((EmitError::Full, delivery)),
            Err(TryAcquireError::Closed) => return Err((EmitError::Ended, delivery)),
        }
        self.push(delivery, permits);
        Ok(())
    }

    /// Queues the end of the producer's stream, which needs no room.
    pub fn end(&self, ending: Ending) {
        // A producer that stops because it was turned away has not finished, and has not failed.
        if !self.is_closed() {
            self.push(Delivery::End(Box::new(ending)), 0);
        }
    }

    pub fn release(&self, permits: u32) {
        self.budget.add_permits(permits as usize);
    }

    /// Wakes waiting producers with an error, and refuses later ones.
    pub fn close(&self) {
        self.budget.close();
    }

    pub fn is_closed(&self) -> bool {
        self.budget.is_closed()
    }

    /// The bytes that have been accepted and are not yet durable.
    pub fn queued_bytes(&self) -> usize {
        (self.capacity as usize).saturating_sub(self.budget.available_permits())
    }

    fn push(&self, delivery: Delivery, permits: u32) {
        // With the actor gone, dropping the delivery is what tells a publisher so.
        let Some(queue) = self.queue.upgrade() else { return };
        let mut queue = queue.lock();
        match (queue.deliveries.back_mut(), &delivery) {
            (Some((Delivery::Lines(waiting), held)), Delivery::Lines(item))
                if held.saturating_add(permits) <= JOINED_BYTES =>
            {
                waiting.push(b'\n');
                waiting.extend_from_slice(item);
                *held += permits;
            }
            _ => queue.deliveries.push_back((delivery, permits)),
        }
        let waker = queue.waker.take();
        drop(queue);
        waker.into_iter().for_each(Waker::wake);
    }

    /// Something larger than the whole queue goes in alone.
    fn permits_for(&self, delivery: &Delivery) -> u32 {
        let weigh = |items: &[Bytes]| {
            items.iter().map(|item| item.len() + ITEM_OVERHEAD).sum::<usize>().max(ITEM_OVERHEAD)
        };
        let bytes = match delivery {
            Delivery::Lines(item) => item.len() + ITEM_OVERHEAD,
            Delivery::Many(items) => weigh(items),
            Delivery::Stray(_) => FINDING_BYTES,
            Delivery::Counted(counted) => weigh(&counted.items),
            Delivery::Publish(publish) => weigh(&publish.items),
            Delivery::End(_) => 0,
        };
        u32::try_from(bytes).unwrap_or(u32::MAX).min(self.capacity)
    }
}

impl Drain {
    /// The next delivery, and the permits that it holds.
    pub fn take(&self) -> Option<(Delivery, u32)> {
        self.0.lock().deliveries.pop_front()
    }
}

impl Stream for Drain {
    type Item = ();

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<()>> {
        let mut queue = self.0.lock();
        if !queue.deliveries.is_empty() {
            return Poll::Ready(Some(()));
        }
        // An idle run keeps none of the room that a burst needed.
        *queue = Queue { deliveries: VecDeque::new(), waker: Some(context.waker().clone()) };
        Poll::Pending
    }
}
