//! The OS threads on which actors and background tasks run. actix calls such an OS thread an
//! arbiter.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use actix::dev::channel::{AddressReceiver, channel};
use actix::{Actor, Addr, Arbiter, ArbiterHandle, Context};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

use crate::error::HubError;

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// OS threads for actors, which are handed out in rotation.
pub(crate) struct ArbiterPool {
    arbiters: Arc<[ArbiterHandle]>,
    handed_out: AtomicUsize,
}

impl Clone for ArbiterPool {
    /// A clone has a rotation of its own, so that each kind of actor is spread evenly.
    fn clone(&self) -> Self {
        Self { arbiters: self.arbiters.clone(), handed_out: AtomicUsize::new(0) }
    }
}

impl ArbiterPool {
    pub fn start(size: usize) -> Self {
        let arbiters = (0..size).map(|_| Arbiter::new().handle()).collect();
        Self { arbiters, handed_out: AtomicUsize::new(0) }
    }

    pub fn next(&self) -> &ArbiterHandle {
        &self.arbiters[self.handed_out.fetch_add(1, Relaxed) % self.arbiters.len()]
    }

    pub fn stop(&self) {
        for arbiter in self.arbiters.iter() {
            arbiter.stop();
        }
    }
}

/// The mailbox of an actor that has not started, so that the actor can be built with its own
/// address.
pub(crate) struct Mailbox<A: Actor>(AddressReceiver<A>);

impl<A: Actor<Context = Context<A>> + Send> Mailbox<A> {
    pub fn new() -> (Addr<A>, Self) {
        // 16 is actix's default. It only applies to senders that wait, which `do_send` does not.
        let (sender, receiver) = channel(16);
        (Addr::new(sender), Self(receiver))
    }

    pub fn start(self, actor: A, arbiter: &ArbiterHandle) {
        arbiter.spawn_fn(move || drop(Context::with_receiver(self.0).run(actor)));
    }
}

/// The runtime for work that belongs to no actor. A caller on any executor can wait for that work.
#[derive(Clone)]
pub(crate) struct Background(Handle);

impl Background {
    /// The runtime of the calling OS thread.
    pub fn current() -> Self {
        Self(Handle::current())
    }

    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) {
        self.0.spawn(work);
    }

    pub fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        self.0.spawn_blocking(work)
    }

    /// Runs `work` to its end, even if the caller stops waiting.
    pub async fn run_to_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, HubError>> + Send + 'static,
    ) -> Result<T, HubError> {
        self.0.spawn(work).await.unwrap_or(Err(HubError::ShuttingDown))
    }

    pub async fn sleep(&self, time: Duration) {
        let _ = self.0.spawn(async move { tokio::time::sleep(time).await }).await;
    }
}

/// OS threads for work that would hold up events and short requests on those that serve them.
pub(crate) struct HeavyThreads {
    /// Only its blocking pool is used. Work there must start no OS thread, which would inherit its
    /// priority.
    low_priority: OwnRuntime,
    imports: OwnRuntime,
}

struct OwnRuntime(Option<Runtime>);

impl HeavyThreads {
    pub fn start() -> std::io::Result<Self> {
        let low_priority = Builder::new_current_thread()
            .thread_name("runbus-heavy")
            .on_thread_start(lower_priority)
            .build()?;
        let imports = Builder::new_multi_thread()
            .worker_threads(cores().div_ceil(2))
            .thread_name("runbus-imports")
            .build()?;
        Ok(Self {
            low_priority: OwnRuntime(Some(low_priority)),
            imports: OwnRuntime(Some(imports)),
        })
    }

    /// For functions that keep a core busy for milliseconds.
    pub fn low_priority(&self) -> Background {
        self.low_priority.background()
    }

    /// For futures that do so between their waits. It has no timers.
    pub fn imports(&self) -> Background {
        self.imports.background()
    }
}

impl OwnRuntime {
    fn background(&self) -> Background {
        Background(self.0.as_ref().expect("it is taken only on drop").handle().clone())
    }
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        // Dropping a runtime waits for it, which panics on an OS thread of another runtime.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// This leaves the calling OS thread about a tenth of the time that it would get on a busy core.
/// Only Linux keeps a priority for each OS thread.
fn lower_priority() {
    runbus_store::note_low_priority();
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}
