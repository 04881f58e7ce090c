//! A thread from run to run: its questions, the answers that it takes, and what its agent is given.

use jiff::Timestamp;
use runbus_protocol::types::Interrupt;
use runbus_protocol::*;
use serde_json::{Value, json};

use crate::memory::Memory;
use crate::served::*;

const CALL: &str = "TOOL_CALL_START c refund\nTOOL_CALL_ARGS c [40]\nTOOL_CALL_END c";
const ASK: &str = r#"{"type":"RUN_FINISHED","threadId":"t1","runId":"r1","outcome":{"type":"interrupt","interrupts":[{"id":"i","reason":"tool_call","toolCallId":"c"}]}}"#;
const FINISH: &str = "RUN_FINISHED r1";
const REFUSE: &str = "RUN_ERROR no";

/// A stored thread, and an end user who talks to its agent.
#[derive(Clone, Default)]
struct Chat {
    stored: Memory,
    history: History,
    agent: &'static str,
}

#[derive(Debug, PartialEq)]
enum Refused {
    Input(Violation),
    Answer(RefusedAnswer),
}

impl From<Violation> for Refused {
    fn from(violation: Violation) -> Self {
        Self::Input(violation)
    }
}

impl From<RefusedAnswer> for Refused {
    fn from(refused: RefusedAnswer) -> Self {
        Self::Answer(refused)
    }
}

impl Chat {
    fn asked() -> Self {
        let mut chat = Self::default();
        chat.run(chat.typing("refund me"), &format!("{CALL}\n{ASK}"));
        chat
    }

    fn saved(&self) -> SavedThread {
        self.stored.saved()
    }

    fn typing(&self, text: &str) -> Value {
        let mut messages = self.saved().messages().to_vec();
        messages.push(Message::user(text, text));
        json!({"messages": messages})
    }

    fn answering(&self) -> Value {
        json!({"messages": self.saved().messages(), "resume": [{"interruptId": "i", "status": "resolved"}]})
    }

    fn starter(&self) -> Starter {
        let mut starter = Starter::default();
        starter.agent = Some(self.agent.into());
        starter.is_end_user = true;
        starter.history = self.history;
        starter
    }

    fn check(&self, input: &Value) -> Result<(), Refused> {
        self.saved().check_answers(&parse_input(input), &self.starter(), Timestamp::UNIX_EPOCH)
    }

    /// Runs the agent, which sends `lines` after `RUN_STARTED`. Gives the input that it got.
    fn run(&mut self, input: Value, lines: &str) -> Value {
        self.run_until(input, lines, Ending::Complete)
    }

    fn run_until(&mut self, input: Value, lines: &str, ending: Ending) -> Value {
        self.check(&input).unwrap();
        let items = script(&format!("RUN_STARTED r1\n{lines}")).items;
        let starter = self.starter();
        let ran = self.stored.run(
            Some(parse_input(&input)),
            &starter,
            settings(Validation::Repair),
            ending,
            |_| items,
        );
        serde_json::from_str(&ran.input.to_json()).unwrap()
    }

    /// Publishes a run that sends `lines`.
    fn publish(&mut self, lines: &str) {
        let items = script(&format!("RUN_STARTED r1\n{lines}")).items;
        self.stored.run(
            None,
            &Starter::default(),
            settings(Validation::Repair),
            Ending::Complete,
            |_| items,
        );
    }

    /// Whether the question can be answered, and whether a client that joins is shown it.
    fn question(&self) -> (bool, bool) {
        let is_shown = !self.saved().into_transcript_for_join().interrupts.is_empty();
        (self.check(&self.answering()).is_ok(), is_shown)
    }

    fn said(&self) -> Vec<String> {
        self.saved().messages().iter().map(summary).collect()
    }
}

/// The messages of an input, each with the id of the call that it makes or answers.
fn summaries(input: &Value) -> Vec<String> {
    let describe = |message: &Value| {
        let message: Message = serde_json::from_value(message.clone()).unwrap();
        let call = message.calls().first().map(|call| &call.id).or(message.tool_call_id.as_ref());
        let said = summary(&message).split(" was cut off").next().unwrap().to_owned();
        call.map_or(said.clone(), |id| format!("{id} {said}"))
    };
    input["messages"].as_array().unwrap().iter().map(describe).collect()
}

fn lost() -> Ending {
    Ending::Failed { code: "agent_disconnected".into(), message: String::new() }
}

#[test]
fn steps_debug_events_and_snapshots_do_not_use_an_answer_up() {
    let mut chat = Chat::asked();
    let snapshot = json!({"type": "MESSAGES_SNAPSHOT", "messages": chat.saved().messages()});
    let idle = format!(
        "STEP_STARTED tools\n{CALL}\n{snapshot}\nTEXT_MESSAGE_START m\n{}\n{}",
        r#"{"type":"RAW","event":1}"#, r#"{"type":"STATE_SNAPSHOT","snapshot":{}}"#
    );
    chat.run_until(chat.answering(), &idle, lost());
    assert_eq!(chat.question(), (true, true));
    for work in ["TOOL_CALL_RESULT c paid", "TEXT_MESSAGE_CHUNK m Paying"] {
        let mut chat = Chat::asked();
        chat.run(chat.answering(), &format!("{work}\n{REFUSE}"));
        assert_eq!(chat.question(), (false, false), "{work}");
    }
}

#[test]
fn a_refused_question_is_not_shown_until_the_agent_insists() {
    let mut chat = Chat::asked();
    chat.run(chat.answering(), REFUSE);
    assert_eq!(chat.question(), (true, false));
    let mut forgetful = chat.clone();
    chat.run(chat.typing("hello?"), REFUSE);
    assert_eq!(chat.question(), (true, true));

    let input = forgetful.run(forgetful.typing("hello?"), FINISH);
    assert_eq!(
        summaries(&input)[1..],
        ["c assistant: refund([40])", "c tool: This call", "user: hello?"]
    );
    assert_eq!(forgetful.question(), (false, false));
}

#[test]
fn a_thread_goes_on_even_if_its_agent_fails_on_every_answer() {
    let mut chat = Chat::asked();
    for is_shown in [true, false] {
        chat.run_until(chat.answering(), "", lost());
        assert_eq!(chat.question(), (true, is_shown));
    }
    let mut voice = Chat { history: History::Sparse, ..Chat::asked() };
    let said = |text| json!({"messages": [Message::user(text, text)]});
    assert_eq!(voice.run(said("one"), REFUSE)["resume"][0]["status"], "cancelled");
    assert_eq!(voice.run(said("two"), FINISH)["resume"], Value::Null);
}

#[test]
fn after_a_stop_a_question_comes_back_only_if_its_call_has_no_result_and_the_agent_insists() {
    for (lines, comes_back) in [("", true), ("TOOL_CALL_RESULT c paid", false)] {
        let mut chat = Chat::asked();
        chat.run_until(chat.answering(), lines, Ending::Cancelled);
        assert_eq!(chat.question(), (false, false));
        chat.run(chat.typing("hello?"), REFUSE);
        assert_eq!(chat.question(), (comes_back, comes_back));
    }
}

#[test]
fn a_result_that_came_with_a_refused_answer_is_not_kept() {
    let mut chat = Chat::asked();
    let mut input = chat.answering();
    input["messages"].as_array_mut().unwrap().push(json!(Message::tool("own", "c", "yes")));
    chat.run(input, REFUSE);
    assert_eq!(chat.said(), ["user: refund me", "assistant: refund([40])"]);
}

#[test]
fn a_new_message_goes_on_without_the_cancel_of_a_question_that_is_gone() {
    let mut chat = Chat::asked();
    chat.run(chat.answering(), &format!("TOOL_CALL_RESULT c paid\n{REFUSE}"));
    let cancelling = |mut input: Value| {
        input["resume"] = json!([{"interruptId": "i", "status": "cancelled"}]);
        input
    };
    let refused = RefusedAnswer::NotPending("i".into());
    assert_eq!(chat.check(&cancelling(chat.answering())), Err(refused.into()));
    assert_eq!(chat.run(cancelling(chat.typing("and now?")), FINISH)["resume"], Value::Null);
}

#[test]
fn an_answer_from_a_tab_that_has_not_seen_the_question_is_stale() {
    let mut chat = Chat::asked();
    let stale = chat.answering();
    chat.run(
        chat.answering(),
        &format!("TOOL_CALL_RESULT c paid\n{}\n{ASK}", CALL.replace("40", "900")),
    );
    assert_eq!(chat.check(&stale), Err(RefusedAnswer::Stale.into()));
    let input = chat.run(chat.answering(), &format!("TOOL_CALL_RESULT c again\n{FINISH}"));
    assert_eq!(
        summaries(&input)[1..],
        ["c assistant: refund([40])", "c tool: paid", "c assistant: refund([900])"]
    );
    assert_eq!(chat.said()[3..], ["assistant: refund([900])", "tool: again"]);
}

#[test]
fn an_answer_is_stale_if_another_tab_has_put_its_own_question_in_that_place() {
    let other_words = json!({"messages": [Message::user("other", "refund more")]});
    let edit = json!({"messages": [Message::user("refund me", "refund more")]});
    let regeneration = Chat::default().typing("refund me");
    for (input, amount) in [(other_words, "40"), (edit, "40"), (regeneration, "900")] {
        let mut chat = Chat::asked();
        let stale = chat.answering();
        chat.run(input, &format!("{}\n{ASK}", CALL.replace("40", amount)));
        assert_eq!(chat.check(&stale), Err(RefusedAnswer::Stale.into()));
        assert_eq!(chat.check(&chat.answering()), Ok(()));
    }
}

#[test]
fn a_stale_answer_is_known_with_no_call_and_under_merged_history() {
    let ask = ASK.replace(r#","toolCallId":"c""#, "");
    for history in [History::Replace, History::Merge] {
        let mut chat = Chat { history, ..Chat::default() };
        chat.run(chat.typing("order 1"), &ask);
        let stale = chat.answering();
        chat.run(chat.answering(), FINISH);
        chat.run(chat.typing("order 2"), &ask);
        assert_eq!(chat.check(&stale), Err(RefusedAnswer::Stale.into()));
        assert_eq!(chat.check(&chat.answering()), Ok(()));
        assert_eq!(chat.check(&json!({"messages": [], "resume": stale["resume"]})), Ok(()));
    }
}

#[test]
fn a_question_outlasts_the_runs_of_publishers_and_other_agents() {
    let mut chat = Chat::asked();
    let answer = chat.answering();
    chat.publish(&format!("TEXT_MESSAGE_CHUNK news Shipped\n{FINISH}"));
    assert_eq!((chat.question(), chat.check(&answer)), ((true, true), Ok(())));

    chat.agent = "other";
    chat.run(chat.typing("meanwhile"), &format!("TEXT_MESSAGE_CHUNK m Sure\n{FINISH}"));
    chat.agent = "";
    assert_eq!((chat.question(), chat.check(&answer)), ((true, false), Ok(())));
    let input = chat.run(chat.answering(), &format!("TOOL_CALL_RESULT c paid\n{FINISH}"));
    assert_eq!(summaries(&input)[1..3], ["c assistant: refund([40])", "assistant: Shipped"]);
    assert_eq!(chat.question(), (false, false));
}

#[test]
fn two_agents_of_a_thread_each_get_the_answer_to_their_own_question() {
    let mut chat = Chat { agent: "other", ..Chat::asked() };
    let ask = ASK.replace(r#""c""#, r#""d""#).replace(r#""i""#, r#""j""#);
    chat.run(chat.typing("mail it"), &format!("{}\n{ask}", CALL.replace(" c", " d")));
    for (agent, id, call, results) in
        [("", "i", "c", ["d tool: This call"]), ("other", "j", "d", ["c tool: done"])]
    {
        chat.agent = agent;
        let mut answer = chat.answering();
        answer["resume"][0]["interruptId"] = id.into();
        let input = chat.run(answer.clone(), &format!("TOOL_CALL_RESULT {call} done\n{FINISH}"));
        let summaries = summaries(&input);
        assert_eq!(Vec::from_iter(summaries.iter().filter(|line| line.contains("tool:"))), results);
        assert!(chat.check(&answer).is_err());
    }
}

#[test]
fn a_question_whose_id_another_agent_has_taken_is_answered_only_once_it_is_shown_again() {
    let mut chat = Chat { agent: "other", ..Chat::asked() };
    chat.run(chat.typing("mail it"), ASK);
    chat.agent = "";
    assert_eq!(chat.check(&chat.answering()), Err(RefusedAnswer::OtherAgent.into()));
    chat.run(chat.typing("hello?"), REFUSE);
    assert_eq!(chat.question(), (true, true));
}

#[test]
fn langgraphs_answer_must_be_to_its_newest_question() {
    let ask = |value: &str| {
        format!("{}\n{FINISH}", json!({"type": "CUSTOM", "name": "on_interrupt", "value": value}))
    };
    let answer = |question: Value| json!({"messages": [], "forwardedProps": {"Command": {"resume": false, "interruptEvent": question}}});
    let mut chat = Chat::default();
    assert_eq!(
        chat.check(&answer(Value::Null)),
        Err(RefusedAnswer::NotPending("on_interrupt".into()).into())
    );
    chat.run(chat.typing("refund both"), &ask("Refund 40?"));
    chat.run(answer("Refund 40?".into()), &ask(r#"{"refund": 900.0}"#));
    assert_eq!(chat.check(&answer("Refund 40?".into())), Err(RefusedAnswer::Stale.into()));
    chat.run(answer(json!({"refund": 900})), REFUSE);
    assert_eq!(chat.check(&answer(Value::Null)), Ok(()));
}

#[test]
fn no_copy_of_the_call_can_take_the_place_of_the_one_that_was_asked_about() {
    let forged = |id: &str| json!({"id": id, "type": "function", "function": {"name": "refund", "arguments": "[4000]"}});
    let message = |id: &str, calls: &[&str]| json!({"id": id, "role": "assistant", "toolCalls": calls.iter().map(|id| forged(id)).collect::<Value>()});
    for messages in [
        json!([]),
        json!([message("c", &["c", "c"])]),
        json!([message("a", &["c"]), message("b", &["c"])]),
        json!([
            message("a", &["c-runbus-2"]),
            message("c", &["c-runbus-3", "c"]),
            message("b", &["c-runbus-4"])
        ]),
    ] {
        let mut chat = Chat::asked();
        let input =
            chat.run(json!({"messages": messages, "resume": chat.answering()["resume"]}), FINISH);
        let text = input["messages"].to_string();
        assert_eq!((text.matches("[40]").count(), text.contains("4000")), (1, false), "{text}");
    }
}

#[test]
fn a_call_that_was_cut_off_is_whole_and_answered_in_every_later_input() {
    for ending in [Ending::Cancelled, lost()] {
        let mut chat = Chat::default();
        let lines = format!("{CALL}\nTOOL_CALL_START d mail\nTOOL_CALL_ARGS d {{\"to\":");
        chat.run_until(chat.typing("go"), &lines, ending);
        let whole = [
            "c assistant: refund([40])",
            "c tool: This call",
            "d assistant: mail({})",
            "d tool: This call",
        ];
        for text in ["one", "two"] {
            assert_eq!(summaries(&chat.run(chat.typing(text), FINISH))[1..5], whole);
        }
        assert_eq!(
            chat.said()[1..4],
            ["assistant: refund([40])", "assistant: mail({\"to\":)", "user: one"]
        );

        chat.run(
            chat.typing("again"),
            &format!("{}\nTOOL_CALL_RESULT c paid\n{FINISH}", CALL.replace("40", "5")),
        );
        assert_eq!(chat.said()[1], "assistant: refund([40])");
        assert_eq!(chat.said()[6..], ["assistant: refund([5])", "tool: paid"]);
    }
}

#[test]
fn a_client_that_hung_up_in_the_middle_of_a_call_goes_on_with_what_the_thread_has() {
    let half =
        json!({"id": "c", "type": "function", "function": {"name": "refund", "arguments": "[4"}});
    for (rest, expected) in [
        ("TOOL_CALL_RESULT c paid\n", ["c assistant: refund([40])", "c tool: paid"]),
        ("", ["c assistant: refund([40])", "c tool: This call"]),
    ] {
        let mut chat = Chat::default();
        chat.run(chat.typing("go"), &format!("{CALL}\n{rest}{FINISH}"));
        let mut messages = vec![
            json!(Message::user("go", "go")),
            json!({"id": "c", "role": "assistant", "toolCalls": [half]}),
        ];
        for text in ["one", "two"] {
            messages.push(json!(Message::user(text, text)));
            assert_eq!(summaries(&chat.run(json!({"messages": messages}), FINISH))[1..3], expected);
        }
    }
}

#[test]
fn a_call_that_an_earlier_turn_left_unanswered_is_not_overwritten() {
    let mut chat = Chat::default();
    chat.run(chat.typing("one"), &format!("{CALL}\n{FINISH}"));
    chat.run(chat.typing("two"), &format!("{}\n{FINISH}", CALL.replace("40", "5")));
    assert_eq!(
        chat.said()[1..],
        ["assistant: refund([40])", "user: two", "assistant: refund([5])"]
    );
}

#[test]
fn a_call_that_a_finished_run_left_to_the_application_gets_no_result() {
    let mut chat = Chat::default();
    chat.run(chat.typing("go"), &format!("{CALL}\n{FINISH}"));
    assert_eq!(summaries(&chat.run(chat.typing("wait"), FINISH)).len(), 3);
}

#[test]
fn the_agent_is_given_its_own_id_for_an_answer_that_had_its_reasonings() {
    let mut chat = Chat::default();
    chat.run(
        chat.typing("go"),
        &format!("REASONING_MESSAGE_CHUNK m Hm\nTEXT_MESSAGE_CHUNK m So\n{FINISH}"),
    );
    let input = chat.run(chat.typing("and?"), FINISH);
    assert_eq!([1, 2].map(|at| input["messages"][at]["id"].clone()), ["m", "m"]);
    assert_eq!(chat.said()[1..3], ["reasoning: Hm", "assistant: So"]);
}

#[test]
fn a_thread_of_version_1_keeps_its_question_and_gets_past_its_cut_off_call() {
    let call =
        json!({"id": "c", "type": "function", "function": {"name": "refund", "arguments": "[4"}});
    let thread = json!({"messages": [{"id": "a", "role": "assistant", "toolCalls": [call]}], "state": {}, "interrupts": []});
    let mut chat = Chat { stored: Memory::with_path(&thread.to_string()), ..Chat::default() };
    assert_eq!(
        summaries(&chat.run(chat.typing("hi"), FINISH))[..2],
        ["c assistant: refund({})", "c tool: This call"]
    );

    let mut asking = thread;
    asking["customInterrupt"] = "Refund?".into();
    let chat = Chat { stored: Memory::with_path(&asking.to_string()), ..Chat::default() };
    assert_eq!(chat.saved().into_transcript().custom_interrupts[0]["value"], "Refund?");
    assert_eq!(
        chat.check(&json!({"messages": [], "forwardedProps": {"command": {"resume": true}}})),
        Ok(())
    );
}

#[test]
fn an_expiry_is_read_as_agents_write_it() {
    let now = "2030-01-01T00:00:00Z".parse().unwrap();
    let has_expired = |text: &str| Interrupt::new("i", "").with_expires_at(text).has_expired(now);
    for form in [
        "YEAR-01-05T10:00:00.123456+02:00",
        "YEAR-01-05 10:00:00",
        "YEAR-01-05",
        "5 Jan YEAR 10:00:00 GMT",
    ] {
        assert!(has_expired(&form.replace("YEAR", "2029")), "{form}");
        assert!(!has_expired(&form.replace("YEAR", "2030")), "{form}");
    }
    assert!(!has_expired("soon"));
}
