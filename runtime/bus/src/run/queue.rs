//! A run's queue. Many producers on any OS thread send to it, and the run's actor receives.
//!
//! The channel itself has no bound, because its items differ in size. The run's [`Budget`] bounds
//! it in bytes: a producer reserves room before it sends.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures::Stream;
use parking_lot::Mutex;
use runbus_protocol::Ending;
use runbus_protocol::printed::Stray;
use runbus_protocol::types::TokenUsage;
use serde::{Deserialize, Serialize};
use serde_with::As;
use serde_with::base64::Base64;

use super::{Beginning, Prepared};
use crate::error::{EmitError, HubError};
use crate::log::{Budget, DurableReply, RECORD_BYTES};

/// What an item costs beyond its text: its slot in the queue, and its frame's `id:` and `data:`.
const ITEM_OVERHEAD: usize = 40;
/// Single items that wait are joined up to this much.
const JOINED_BYTES: u32 = 16 << 10;

/// What the queue carries. An *item* is the JSON of one event or hook.
pub(crate) enum Delivery {
    /// One item, or several with a line end between them. Compact JSON has none of its own.
    Lines(Vec<u8>),
    Items(Vec<Bytes>),
    /// A program's output that looked like an item and could not be read.
    Stray(Box<Stray>),
    /// The tokens that the agent has used so far.
    Usage(Vec<TokenUsage>),
    FromWorker(Box<WorkerItems>),
    FromPublisher(Box<(PublishedPart, DurableReply<PublishAnswer>)>),
    /// A queued run begins, from its thread as that now stands and with this input.
    Begin(Box<(Prepared, Beginning)>),
    /// The producer's stream has ended.
    End(Box<Ending>),
}

/// A worker's items. After a lost connection, a worker sends some of them again.
pub(crate) struct WorkerItems {
    pub items: Vec<Bytes>,
    /// How many items the worker sent before these.
    pub offset: u64,
    pub ending: Option<Ending>,
    /// This is told how many items the run has taken.
    pub reply: DurableReply<u64>,
}

/// Part of a publisher's request. Its JSON passes between the nodes of a cluster.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PublishedPart {
    #[serde(with = "As::<Vec<Base64>>")]
    pub items: Vec<Bytes>,
    /// How many items the publisher sent before these.
    pub offset: Option<u64>,
    /// A digest of the request up to here. It is stored if these items end the run.
    pub digest: u64,
    /// Whether the request is over.
    pub is_last: bool,
}

/// The run's answer to a [`PublishedPart`]. Its JSON passes between nodes too.
#[derive(Serialize, Deserialize)]
pub(crate) struct PublishAnswer {
    pub next_offset: u64,
    pub verdict: Result<(), HubError>,
    /// Whether the stream stands at the terminal event of a run with another id. That event is
    /// replayed history if more follows, and the run's end if the request is over.
    pub awaits_finish: bool,
}

/// A delivery, and how much of the budget it holds.
pub(super) struct Queued {
    pub delivery: Delivery,
    pub cost: u32,
}

pub(crate) struct QueueSender {
    channel: crossbeam_channel::Sender<Queued>,
    budget: Arc<Budget>,
    tail: Arc<Mutex<Tail>>,
}

/// The actor's end of the queue. As a stream, it yields whenever there is something to take.
#[derive(Clone)]
pub(super) struct QueueReceiver {
    channel: crossbeam_channel::Receiver<Queued>,
    tail: Arc<Mutex<Tail>>,
}

/// The back end of the queue. Producers hold its lock while they send, which keeps their order.
#[derive(Default)]
struct Tail {
    /// Single items that are newer than everything in the channel. Sending each by itself would
    /// cost a fast agent a tenth of its rate.
    joined: Option<Queued>,
    /// The highest cost of a delivery since the queue was last found empty.
    highest_cost: u32,
    /// This is set only while the actor waits. crossbeam itself can only block an OS thread.
    waker: Option<Waker>,
}

pub(super) fn queue(budget: Arc<Budget>) -> (QueueSender, QueueReceiver) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let tail = Arc::<Mutex<Tail>>::default();
    let sender = QueueSender { channel: sender, budget, tail: tail.clone() };
    (sender, QueueReceiver { channel: receiver, tail })
}

impl QueueSender {
    /// Queues `delivery`, and waits for room if need be.
    pub async fn send(&self, delivery: Delivery) -> Result<(), EmitError> {
        let cost = self.budget.cost_of(delivery.bytes());
        self.budget.reserve(cost).await?;
        self.push(delivery, cost);
        Ok(())
    }

    /// Queues `delivery` if there is room, and otherwise gives it back.
    pub fn try_send(&self, delivery: Delivery) -> Result<(), (EmitError, Delivery)> {
        let cost = self.budget.cost_of(delivery.bytes());
        if let Err(error) = self.budget.try_reserve(cost) {
            return Err((error, delivery));
        }
        self.push(delivery, cost);
        Ok(())
    }

    /// Queues the end of the producer's stream, which needs no room.
    pub fn end(&self, ending: Ending) {
        // A producer that stops because the queue was closed has neither finished nor failed.
        if !self.is_closed() {
            self.push(Delivery::End(Box::new(ending)), 0);
        }
    }

    /// Wakes waiting producers with an error, and refuses later ones. What is queued stays.
    pub(super) fn close(&self) {
        self.budget.close();
    }

    pub fn is_closed(&self) -> bool {
        self.budget.is_closed()
    }

    /// The bytes that have been accepted and are not yet durable.
    pub fn queued_bytes(&self) -> usize {
        self.budget.used()
    }

    pub(super) fn push(&self, delivery: Delivery, cost: u32) {
        let mut tail = self.tail.lock();
        tail.highest_cost = tail.highest_cost.max(cost);
        match (&mut tail.joined, delivery) {
            (
                Some(Queued { delivery: Delivery::Lines(lines), cost: held }),
                Delivery::Lines(item),
            ) if held.saturating_add(cost) <= JOINED_BYTES => {
                lines.push(b'\n');
                lines.extend_from_slice(&item);
                *held += cost;
            }
            (joined, delivery) => {
                // If the actor is gone, what is sent is dropped here, and its reply with it.
                if let Some(older) = joined.take() {
                    let _ = self.channel.send(older);
                }
                match delivery {
                    Delivery::Lines(_) => *joined = Some(Queued { delivery, cost }),
                    _ => drop(self.channel.send(Queued { delivery, cost })),
                }
            }
        }
        let waker = tail.waker.take();
        drop(tail);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl QueueReceiver {
    /// The size of the largest delivery that may be waiting.
    pub fn heaviest(&self) -> usize {
        self.tail.lock().highest_cost as usize
    }

    pub fn take(&self) -> Option<Queued> {
        self.channel.try_recv().ok().or_else(|| {
            // A producer may have sent something older than the joined items since the first look.
            let mut tail = self.tail.lock();
            self.channel.try_recv().ok().or_else(|| tail.joined.take())
        })
    }
}

impl Stream for QueueReceiver {
    type Item = ();

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<()>> {
        let mut tail = self.tail.lock();
        if tail.joined.is_some() || !self.channel.is_empty() {
            return Poll::Ready(Some(()));
        }
        tail.highest_cost = 0;
        tail.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl Delivery {
    fn bytes(&self) -> usize {
        let bytes_of = |items: &[Bytes]| {
            items.iter().map(|item| item.len() + ITEM_OVERHEAD).sum::<usize>().max(ITEM_OVERHEAD)
        };
        match self {
            Self::Lines(item) => item.len() + ITEM_OVERHEAD,
            Self::Items(items) => bytes_of(items),
            Self::Stray(_) => RECORD_BYTES,
            Self::Usage(usage) => usage.len().max(1) * RECORD_BYTES,
            Self::FromWorker(worker) => bytes_of(&worker.items),
            Self::FromPublisher(published) => bytes_of(&published.0.items),
            Self::Begin(_) | Self::End(_) => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn try_send(sender: &QueueSender, bytes: usize) -> Result<(), EmitError> {
        let item = Delivery::Lines(vec![b' '; bytes - ITEM_OVERHEAD]);
        sender.try_send(item).map_err(|(error, _)| error)
    }

    #[test]
    fn room_comes_back_at_the_commit_and_not_when_the_actor_takes_an_item() {
        let budget = Arc::new(Budget::new(1000));
        let (sender, receiver) = queue(budget.clone());
        assert_eq!(try_send(&sender, 600), Ok(()));
        let taken = receiver.take().unwrap();
        assert_eq!(try_send(&sender, 600), Err(EmitError::Full));
        budget.release(taken.cost);
        // An item that is larger than the whole budget goes in alone.
        assert_eq!(try_send(&sender, 5000), Ok(()));
        assert_eq!(try_send(&sender, 50), Err(EmitError::Full));
    }

    #[test]
    fn waiting_items_are_joined_and_keep_their_order_among_other_deliveries() {
        let (sender, receiver) = queue(Arc::new(Budget::new(1000)));
        let line = |text: &str| Delivery::Lines(text.into());
        for delivery in [line("1"), line("2"), Delivery::Items(vec!["3".into()]), line("4")] {
            assert!(sender.try_send(delivery).is_ok());
        }
        let text_of = |queued: Queued| match queued.delivery {
            Delivery::Lines(lines) => lines,
            Delivery::Items(items) => items.concat(),
            _ => panic!("nothing else was sent"),
        };
        let taken: Vec<_> = std::iter::from_fn(|| receiver.take()).map(text_of).collect();
        assert_eq!(taken, [&b"1\n2"[..], b"3", b"4"]);
    }

    #[test]
    fn a_closed_queue_keeps_what_it_has_and_takes_no_ending() {
        let (sender, receiver) = queue(Arc::new(Budget::new(1000)));
        try_send(&sender, 100).unwrap();
        sender.close();
        sender.end(Ending::Complete);
        assert_eq!(try_send(&sender, 100), Err(EmitError::Ended));
        assert_eq!(std::iter::from_fn(|| receiver.take()).count(), 1);
    }
}
