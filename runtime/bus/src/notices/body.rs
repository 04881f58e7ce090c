//! What a notice says, as `docs/webhooks.md` describes it.

use jiff::Timestamp;
use runbus_protocol::types::Interrupt;
use runbus_store::{AgentThread, RunState, RunStatus, UserKey};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::agent::{Notice, Recipient};
use crate::run::{Recorder, RunInfo};

/// Of interrupts that weigh more than this together, a notice gives only the ids and reasons.
const MAX_INTERRUPT_BYTES: usize = 64 << 10;
const MAX_BRIEF_INTERRUPTS: usize = 100;
/// What the id of the notice of an erasure ends with.
pub(super) const OF_ERASURE: &str = "-erased";

/// The notice for a run whose stream has ended as `recorder` has it.
pub(super) fn notice(run: &RunInfo, recorder: &Recorder, to: Recipient, at: Timestamp) -> Notice {
    let RunState { status, error, usage } = recorder.state();
    let pipeline = recorder.pipeline();
    let thread = &run.key.thread;
    let (suffix, thread_id) = match &to {
        Recipient::Tenant(_) => ("ended", &*thread.thread_id),
        Recipient::Agent(_) => ("stop", pipeline.given_thread_id()),
    };
    let is_asking = *status == RunStatus::Interrupted;
    let interrupts = if is_asking { pipeline.conversation().interrupts() } else { &[] };
    let data = json!({
        "id": run.key.id, "tenant": thread.tenant, "threadId": thread_id, "runId": run.run_id,
        "agent": run.agent, "user": run.user, "project": run.project,
        "status": status, "error": error, "usage": usage, "interrupts": within_limit(interrupts),
    });
    let body = json!({"type": format!("run.{}", status.as_str()), "timestamp": at, "data": data});
    Notice { id: format!("{}-{suffix}", run.key.id), body: body.to_string(), to, at }
}

/// The notice that `user` is being erased, with some of the ids under which agents knew their threads.
pub(super) fn of_erasure(
    user: &UserKey,
    agent_threads: &[AgentThread],
    is_last: bool,
    at: Timestamp,
) -> Notice {
    let data = json!({"tenant": user.tenant, "user": user.user, "agentThreads": agent_threads, "last": is_last});
    let body = json!({"type": "user.erased", "timestamp": at, "data": data});
    let to = Recipient::Tenant(user.tenant.clone());
    Notice { id: format!("{}{OF_ERASURE}", Uuid::now_v7()), body: body.to_string(), to, at }
}

fn within_limit(interrupts: &[Interrupt]) -> Value {
    let whole = json!(interrupts);
    if whole.to_string().len() <= MAX_INTERRUPT_BYTES {
        return whole;
    }
    let brief = interrupts.iter().take(MAX_BRIEF_INTERRUPTS).map(|interrupt| {
        let reason = &interrupt.reason[..interrupt.reason.floor_char_boundary(256)];
        json!({"id": interrupt.id, "reason": reason})
    });
    brief.collect()
}
