//! The rules of a start, with no actor and no clock. They read the store only through [`ThreadRows`].
//!
//! A start has two steps. [`plan_start`] decides whether the run begins, waits or is refused. Only
//! for a run that the supervisor has then admitted does [`prepare_run`] do the costly part, which
//! is to join the input with the whole thread. Together they make every check that depends on the
//! input.

use std::collections::HashSet;

use jiff::Timestamp;
use runbus_protocol::types::Role;
use runbus_protocol::{
    Begun, Head, History, RunInput, SavedThread, Starter, StateKeys, StoredThread, ThreadRows,
};
use runbus_store::{MAX_DOCUMENT_BYTES, NewRun, RunKey, RunRecord, RunStatus, StoreError};

use super::Start;
use crate::agent::{AgentInput, AgentSpec, OnBusyThread};
use crate::caller::Caller;
use crate::error::HubError;
use crate::keys::Keys;
use crate::limits::Limits;
use crate::log::ThreadSummary;
use crate::run::{Beginning, Prepared};

/// What the store holds of the thread that a run is about to join.
#[derive(Default)]
pub(super) struct ThreadOfRun {
    /// The run, with the thread's user, and with its project unless the run names another.
    pub run: RunRecord,
    pub is_new: bool,
    /// The id to store with a new thread, if it needs one of its own for agents.
    pub new_agent_thread_id: Option<String>,
    /// The id under which agents know the thread, if that is not the client's.
    pub agent_thread_id: Option<String>,
    pub head: Head,
    /// About how large the path to `head` is.
    pub bytes: usize,
    pub stored: StoredThread,
    pub state_keys: Option<StateKeys>,
    /// Whether the run is to leave the thread in memory.
    pub is_to_be_kept: bool,
}

impl ThreadOfRun {
    /// The thread that has this `summary`, without its messages, if `caller` may use it.
    pub fn of(
        summary: ThreadSummary,
        caller: &Caller,
        mut run: RunRecord,
    ) -> Result<Self, HubError> {
        let ThreadSummary { user, project, agent_thread_id, bytes } = summary;
        if !caller.may_reach(user.as_deref()) {
            return Err(HubError::UnknownThread);
        }
        run.user = user;
        run.project = run.project.or(project);
        let agent_thread_id = agent_thread_id.filter(|_| run.agent.is_some());
        Ok(Self { run, agent_thread_id, bytes, ..Self::default() })
    }
}

/// What becomes of a start.
pub(super) enum Plan {
    /// This run begins now, and supersedes the thread's live runs if there are any.
    Begin(Box<Planned>),
    /// This run waits in its thread's queue.
    Enqueue(Box<ReadyRun>),
}

pub(super) struct Planned {
    pub record: RunRecord,
    /// The size of its input or of its thread, whichever is larger.
    pub bytes: usize,
}

/// A run that is ready to be stored.
pub(super) struct ReadyRun {
    pub run: NewRun,
    pub prepared: Prepared,
    /// What to give the run's agent, once the run has begun.
    pub agent_input: Option<AgentInput>,
}

/// Decides what `start` does to its thread. `answered` are the interrupts that it answers and that
/// another run has answered already. `thread.stored` matters only to a start that brings answers.
pub(super) fn plan_start(
    start: &Start,
    thread: ThreadOfRun,
    is_busy: bool,
    answered: &[String],
    limits: &Limits,
    now: Timestamp,
) -> Result<Plan, HubError> {
    let answers = thread.stored.saved().answers_in(&start.input)?;
    if let Some(id) = answers.iter().find(|id| answered.contains(id)) {
        return Err(HubError::AlreadyAnswered(id.clone()));
    }
    thread.stored.saved().check_answers::<HubError>(&start.input, &starter(start, &thread), now)?;
    match start.spec.on_busy_thread {
        OnBusyThread::Reject if is_busy => Err(HubError::ThreadBusy),
        OnBusyThread::Enqueue if is_busy => {
            Ok(Plan::Enqueue(Box::new(queued_run(start, thread, answers, limits))))
        }
        _ => {
            let bytes = thread.bytes.max(start.input.weight());
            Ok(Plan::Begin(Box::new(Planned { record: thread.run, bytes })))
        }
    }
}

/// Makes the run that begins from `thread`. If the run's status is `Queued`, it has waited for that
/// thread.
pub(super) fn prepare_run(
    start: &Start,
    thread: ThreadOfRun,
    rows: &impl ThreadRows<Error = StoreError>,
    keys: &Keys,
    limits: &Limits,
    now: Timestamp,
) -> Result<ReadyRun, HubError> {
    let mut starter = starter(start, &thread);
    let mut input = start.input.clone();
    thread.stored.saved().check_answers::<HubError>(&input, &starter, now)?;
    if starter.history == History::Auto {
        thread.stored.check_branch_of_answers::<_, HubError>(rows, &input)?;
    }
    starter.max_linked_bytes = limits.max_thread_bytes;
    starter.is_thread_new = thread.is_new;
    starter.keeps_thread = thread.is_to_be_kept;
    starter.has_waited = thread.run.status == RunStatus::Queued;
    match starter.history {
        // A client that has waited cannot have meant to leave out what was said meanwhile.
        History::Auto | History::Replace if starter.has_waited => starter.history = History::Auto,
        _ if starter.has_waited => drop_partial_answers(&mut input, thread.stored.saved())?,
        _ => {}
    }
    let mut begun = thread.stored.begin::<_, HubError>(rows, &mut input, &starter)?;
    let beginning = Beginning::of(&mut begun, &input, thread.is_new);
    let mut settings = start.spec.pipeline_settings(&thread.run, limits);
    settings.linker = Some(Box::new(keys.linker(&start.thread(), &start.hints.base_url)));
    let summary = thread.is_to_be_kept.then(|| ThreadSummary {
        user: thread.run.user.clone(),
        project: thread.run.project.clone(),
        agent_thread_id: thread.agent_thread_id.clone(),
        bytes: thread.bytes,
    });
    settings.agent_thread_id =
        agent_branch_id(keys, &start.spec, &thread.run, &begun).or(thread.agent_thread_id);
    let summary = summary.map(Box::new);
    let prepared = Prepared { summary, ..Prepared::new(begun, settings, &thread.run) };
    let size = prepared.pipeline.conversation().check_size();
    size.map_err(|violation| HubError::TooLarge(violation.message))?;
    if input.size() > MAX_DOCUMENT_BYTES {
        return Err(HubError::TooLarge("the thread is too large to be stored".into()));
    }
    let agent_thread_id = Some(prepared.pipeline.given_thread_id().to_owned());
    let run = NewRun {
        record: RunRecord { agent_thread_id, ..thread.run },
        input: beginning.input,
        opening: beginning.opening,
        tree: beginning.tree,
        answers: prepared.continuation.answers().to_vec(),
        agent_thread_id: thread.new_agent_thread_id,
    };
    let agent_input =
        AgentInput::new(&prepared, input, owner_of(&run.record), start.headers.clone());
    Ok(ReadyRun { run, prepared, agent_input: Some(agent_input) })
}

/// The id under which the agent of `run` knows the branch that it is on, if that has its own.
pub(super) fn agent_branch_id(
    keys: &Keys,
    spec: &AgentSpec,
    run: &RunRecord,
    begun: &Begun,
) -> Option<String> {
    let branch = begun.continuation.branch().filter(|_| spec.thread_per_branch)?;
    Some(keys.agent_branch_id(&RunKey::from(run).thread, branch))
}

/// A queued run takes its answers at once, so that no later run can bring them too.
fn queued_run(
    start: &Start,
    thread: ThreadOfRun,
    answers: Vec<String>,
    limits: &Limits,
) -> ReadyRun {
    let record = RunRecord { status: RunStatus::Queued, ..thread.run };
    let settings = start.spec.pipeline_settings(&record, limits);
    let prepared = Prepared::blank(answers.clone(), settings, &record);
    let input = Some(start.input.to_json());
    let run = NewRun {
        record,
        input,
        answers,
        agent_thread_id: thread.new_agent_thread_id,
        ..NewRun::default()
    };
    ReadyRun { run, prepared, agent_input: None }
}

/// The tenant and user whose thread a run is on. Its agent acts for them, whoever started it.
pub(super) fn owner_of(run: &RunRecord) -> Caller {
    Caller { tenant: run.tenant.as_str().into(), user: run.user.as_deref().map(Into::into) }
}

fn starter(start: &Start, thread: &ThreadOfRun) -> Starter {
    let mut starter = Starter::default();
    starter.agent.clone_from(&start.record.agent);
    starter.is_end_user = start.caller.is_end_user();
    starter.history = start.history;
    starter.seen.clone_from(&start.hints.seen);
    starter.hides_branches = start.hints.hides_branches;
    starter.new_branch = Some(start.record.id.simple().to_string());
    starter.state_keys.clone_from(&thread.state_keys);
    starter
}

/// A client whose run was queued saw only part of the answer before it, and must not put that part
/// in the place of the whole.
fn drop_partial_answers(input: &mut RunInput, saved: &SavedThread) -> Result<(), HubError> {
    let answers = saved.messages().iter().filter(|held| held.role != Role::User);
    let answers: HashSet<&str> = answers.map(|held| &*held.id).collect();
    let mut sent = input.messages()?;
    sent.retain(|message| !answers.contains(&*message.id));
    input.set("messages", &sent);
    Ok(())
}

#[cfg(test)]
mod tests {
    use runbus_protocol::Violation;
    use runbus_store::{InStore, Sqlite};
    use serde_json::{Value, json};
    use uuid::Uuid;

    use super::*;
    use crate::agent::AgentSpec;
    use crate::thread::RunRequest;

    const NOON: &str = "2026-01-01T12:00:00Z";

    fn limits() -> Limits {
        Limits { max_thread_bytes: 4096, ..Limits::default() }
    }

    fn start(on_busy_thread: OnBusyThread, history: History, input: Value) -> Start {
        let spec = AgentSpec { on_busy_thread, history, ..AgentSpec::worker() };
        let request = RunRequest::from_json(input.to_string());
        Start::read(&Caller::default(), "agent", spec.into(), &request, Uuid::nil(), &limits())
            .unwrap()
    }

    fn message(id: &str, role: &str, content: &str) -> Value {
        json!({"id": id, "role": role, "content": content})
    }

    fn saved(messages: &[Value], interrupts: &[Value]) -> SavedThread {
        let json = json!({"messages": messages, "state": {}, "interrupts": interrupts}).to_string();
        SavedThread::from_json(&json, || Ok::<_, Violation>(false)).unwrap()
    }

    fn thread(start: &Start, saved: SavedThread) -> ThreadOfRun {
        let mut stored = StoredThread::default();
        stored.assume_path(saved);
        ThreadOfRun { run: start.record.clone(), stored, ..ThreadOfRun::default() }
    }

    fn prepare(start: &Start, thread: ThreadOfRun) -> Result<ReadyRun, HubError> {
        let store = Sqlite::temporary().unwrap();
        let key = start.thread();
        prepare_run(
            start,
            thread,
            &InStore::new(&store, &key),
            &Keys::new([0; 32]),
            &limits(),
            NOON.parse().unwrap(),
        )
    }

    /// What becomes of `start`, or the code of the refusal.
    fn outcome(
        start: &Start,
        saved: SavedThread,
        is_busy: bool,
        answered: &[String],
        now: &str,
    ) -> &'static str {
        let thread = thread(start, saved);
        match plan_start(start, thread, is_busy, answered, &limits(), now.parse().unwrap()) {
            Ok(Plan::Begin(_)) => "begins",
            Ok(Plan::Enqueue(_)) => "waits",
            Err(refusal) => refusal.code(),
        }
    }

    #[test]
    fn the_agents_setting_decides_only_on_a_busy_thread() {
        for (setting, when_busy) in [
            (OnBusyThread::Supersede, "begins"),
            (OnBusyThread::Enqueue, "waits"),
            (OnBusyThread::Reject, "thread_busy"),
        ] {
            let start = start(setting, History::Replace, json!({"messages": []}));
            assert_eq!(outcome(&start, saved(&[], &[]), false, &[], NOON), "begins");
            assert_eq!(outcome(&start, saved(&[], &[]), true, &[], NOON), when_busy);
        }
    }

    #[test]
    fn the_size_that_counts_is_that_of_the_input_and_the_thread_together() {
        let photo = "x".repeat(3000);
        let input = json!({"messages": [message("second", "user", &photo)]});
        let start = start(OnBusyThread::Supersede, History::Sparse, input);
        let refusal_on = |messages: &[Value]| {
            let thread = thread(&start, saved(messages, &[]));
            let prepared = prepare(&start, thread);
            prepared.err().map(|refusal| refusal.code())
        };
        assert_eq!(refusal_on(&[]), None);
        assert_eq!(refusal_on(&[message("first", "user", &photo)]), Some("too_large"));
    }

    #[test]
    fn a_bad_answer_is_refused_whatever_would_become_of_the_run() {
        let question =
            [json!({"id": "q", "reason": "approve", "expiresAt": "2026-01-01T13:00:00Z"})];
        let answer = json!({"interruptId": "q", "status": "resolved", "payload": true});
        let input = json!({"messages": [], "resume": [answer]});
        for setting in [OnBusyThread::Supersede, OnBusyThread::Enqueue, OnBusyThread::Reject] {
            let start = start(setting, History::Replace, input.clone());
            let asking = || saved(&[], &question);
            assert_eq!(outcome(&start, asking(), false, &[], NOON), "begins");
            assert_eq!(outcome(&start, asking(), true, &["q".into()], NOON), "already_answered");
            let late = "2026-01-01T14:00:00Z";
            assert_eq!(outcome(&start, asking(), true, &[], late), "interrupt_expired");
        }
    }

    #[test]
    fn a_run_that_has_waited_keeps_the_whole_answer_of_the_run_before_it() {
        let sent = [
            message("u1", "user", "Hi"),
            message("a1", "assistant", "Hel"),
            message("u2", "user", "Go"),
        ];
        let start = start(OnBusyThread::Enqueue, History::Replace, json!({"messages": sent}));
        let thread = ThreadOfRun {
            run: RunRecord { status: RunStatus::Queued, ..start.record.clone() },
            ..thread(&start, saved(&[sent[0].clone(), message("a1", "assistant", "Hello")], &[]))
        };
        let run = prepare(&start, thread).unwrap();
        let conversation = run.prepared.pipeline.conversation();
        let texts: Vec<_> = conversation.messages().map(|message| message.text()).collect();
        assert_eq!(texts, ["Hi", "Hello", "Go"]);
    }
}
