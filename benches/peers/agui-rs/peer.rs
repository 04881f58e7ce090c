//! The `thread` workload's agent on `agui-rs-server`, with the hub's allocator.
//!
//! The events are a plain stream, which that crate serves faster than it does its channel.

use agui_rs_core::{BaseEventFields, Event, Result, RunAgentInput, RunFinishedEvent, factory};
use agui_rs_server::{EventSink, RunHandler, agui_router, serve};
use futures::StreamExt;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Talker;

#[async_trait::async_trait]
impl RunHandler for Talker {
    async fn handle(&self, input: RunAgentInput) -> Result<EventSink> {
        let RunAgentInput { thread_id, run_id, forwarded_props, .. } = input;
        let tokens = forwarded_props["tokens"].as_u64().unwrap_or_default();
        let id = format!("{thread_id:_<12}-000");
        let openers = [factory::run_started(&thread_id, &run_id), factory::text_message_start(&id)];
        let base = BaseEventFields::default();
        let finished = RunFinishedEvent { thread_id, run_id, result: None, outcome: None, base };
        let closers = [factory::text_message_end(&id), Event::RunFinished(finished)];
        let text = (0..tokens)
            .map(move |token| factory::text_message_content(&id, format!("{token:08} ")));
        Ok(futures::stream::iter(openers.into_iter().chain(text).chain(closers).map(Ok)).boxed())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).expect("usage: agui-rs-peer ADDRESS");
    serve(&address, agui_router(Talker)).await
}
