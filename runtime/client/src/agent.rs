//! Anything that answers an input with events.

use futures::future::{self, BoxFuture, FutureExt};
use futures::stream::{self, BoxStream, StreamExt};

use crate::types::AgentCapabilities;
use crate::{Error, Event, RunAgentInput};

/// A run's events. An `Err` is its last item. A `RUN_ERROR` is an event like any other.
pub type EventStream = BoxStream<'static, Result<Event, Error>>;

/// Something that runs an agent. Only [`run`](Self::run) has to be implemented.
///
/// ```
/// use futures::{StreamExt, stream};
/// use runbus_client::types::{RunFinished, RunStarted, TextMessageChunk};
/// use runbus_client::{Agent, Event, EventStream, RunAgentInput};
///
/// struct Parrot;
///
/// impl Agent for Parrot {
///     fn run(&self, input: RunAgentInput) -> EventStream {
///         let reply = TextMessageChunk::new().with_message_id(&input.run_id);
///         let events: [Event; 3] = [
///             RunStarted::new(&input.thread_id, &input.run_id).into(),
///             reply.with_delta(input.last_user_text()).into(),
///             RunFinished::new(&input.thread_id, &input.run_id).into(),
///         ];
///         stream::iter(events).map(Ok).boxed()
///     }
/// }
/// ```
pub trait Agent: Send + Sync + 'static {
    /// Starts a run when the stream is first polled. Dropping the stream hangs up.
    fn run(&self, input: RunAgentInput) -> EventStream;

    /// Like [`run`](Self::run), for a client that shares its thread with others. `seen` is the id
    /// of the newest message that the server has shown it, by which a server that keeps the thread
    /// can tell an edit from a client that is behind.
    fn run_having_seen(&self, input: RunAgentInput, _seen: &str) -> EventStream {
        self.run(input)
    }

    /// A thread's history as snapshots, and then its live run if it has one. No run is started.
    fn attach(&self, _thread_id: &str) -> EventStream {
        stream::iter([Err(Error::Unsupported("attaching to a thread"))]).boxed()
    }

    /// Asks the server to stop a run whose stream is still being read.
    ///
    /// With `true`, that stream will end by itself. With `false` there is no way to ask, and the
    /// caller should hang up.
    fn cancel(&self, _thread_id: &str, _run_id: &str) -> BoxFuture<'_, Result<bool, Error>> {
        future::ok(false).boxed()
    }

    /// What the agent says that it can do, if it says anything. A missing field does not mean "no".
    fn capabilities(&self) -> BoxFuture<'_, Result<Option<AgentCapabilities>, Error>> {
        future::ok(None).boxed()
    }
}
