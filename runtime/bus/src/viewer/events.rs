//! A subscription as typed events, for programs that embed the hub.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{Stream, StreamExt};
use runbus_protocol::{Event, EventView, SurrogateJoiner};
use runbus_store::StoreError;

use super::Subscription;
use crate::error::HubError;

/// A [`Subscription`] as typed events.
#[derive(Debug)]
pub struct Events {
    subscription: Subscription,
    ready: VecDeque<Result<Event, HubError>>,
    surrogates: SurrogateJoiner,
}

impl Subscription {
    /// The same stream, as one typed event at a time.
    pub fn events(self) -> Events {
        Events { subscription: self, ready: VecDeque::new(), surrogates: Default::default() }
    }
}

impl Events {
    /// The events for an OS thread that has no runtime. Each step blocks until the next event has
    /// come.
    pub fn blocking(self) -> impl Iterator<Item = Result<Event, HubError>> {
        futures::executor::block_on_stream(self)
    }
}

impl Stream for Events {
    type Item = Result<Event, HubError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { subscription, ready, surrogates } = &mut *self;
        while ready.is_empty() {
            let Some(frames) = ready!(subscription.poll_next_unpin(context)?) else { break };
            for frame in frames.iter() {
                let event = EventView::parse(frame.json)
                    .and_then(|event| Event::from_json(&surrogates.join(&event)));
                ready.push_back(event.map_err(|error| StoreError::new(error).into()));
            }
        }
        Poll::Ready(ready.pop_front())
    }
}
