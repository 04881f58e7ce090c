//! Tabs that type, edit, regenerate and sleep in any order, against a model of what was said.
//!
//! Every message has a text of its own. So the model is just the list of those texts, and the tree
//! must have each of them exactly once.

use fastrand::Rng;
use runbus_protocol::sse::Frames;
use runbus_protocol::types::Role;
use runbus_protocol::*;
use serde_json::{Value, json};

use crate::memory::{Memory, Ran, after_frames};
use crate::served::{parse_input, settings};

#[derive(Clone, Copy, PartialEq, Debug)]
enum Page {
    /// It cannot show branches.
    CopilotKit,
    /// It says what it has seen.
    Telling,
    Plain,
}

struct Tab {
    page: Page,
    drops_reasoning: bool,
    held: Transcript,
    /// The newest message that the hub has shown it.
    seen: Option<String>,
}

struct World {
    rng: Rng,
    thread: Memory,
    tabs: Vec<Tab>,
    follower: Transcript,
    said: Vec<String>,
}

fn texts(messages: &[Message]) -> Vec<String> {
    messages
        .iter()
        .map(|message| message.text().into_owned())
        .filter(|text| !text.is_empty())
        .collect()
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let tab = |page| Tab {
            page,
            drops_reasoning: rng.bool(),
            held: Transcript::default(),
            seen: None,
        };
        let tabs = [Page::CopilotKit, Page::CopilotKit, Page::Telling, Page::Telling, Page::Plain]
            .map(tab)
            .into();
        Self {
            rng,
            thread: Memory::default(),
            tabs,
            follower: Transcript::default(),
            said: Vec::new(),
        }
    }

    /// A text that is not the beginning of any other.
    fn fresh_text(&mut self) -> String {
        self.said.push(format!("<{}> and more.", self.said.len()));
        self.said[self.said.len() - 1].clone()
    }

    fn path(&self) -> Vec<Message> {
        self.thread.saved().messages().to_vec()
    }

    fn text_events(&mut self, kind: &str) -> Vec<Value> {
        let text = self.fresh_text();
        let id = format!("m{}", self.said.len());
        let role = if kind == "TEXT" { "assistant" } else { "reasoning" };
        let (first, rest) = text.split_at(text.len() - 6);
        let event = |verb| json!({"type": format!("{kind}_MESSAGE_{verb}"), "messageId": id});
        let delta = |delta| json!({"type": format!("{kind}_MESSAGE_CONTENT"), "messageId": id, "delta": delta});
        let mut start = event("START");
        start["role"] = role.into();
        vec![start, delta(first), delta(rest), event("END")]
    }

    /// The events of an answer, between `RUN_STARTED` and any snapshot.
    fn answer(&mut self) -> Vec<Value> {
        let mut events = Vec::new();
        if self.rng.u8(..3) == 0 {
            events.extend(self.text_events("REASONING"));
        }
        if self.rng.u8(..3) == 0 {
            let result = self.fresh_text();
            let id = format!("c{}", self.said.len());
            events.extend([
                json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": "f"}),
                json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": "{\"a\": 1}"}),
                json!({"type": "TOOL_CALL_END", "toolCallId": id}),
                json!({"type": "TOOL_CALL_RESULT", "messageId": format!("r{id}"), "toolCallId": id, "content": result}),
            ]);
        }
        events.extend(self.text_events("TEXT"));
        events
    }

    /// Makes a run. Returns it, and whether its agent has summed the thread up.
    fn run(&mut self, tab: Option<usize>) -> (Ran, bool) {
        let mut starter = Starter::default();
        let input = tab.map(|tab| {
            let Tab { page, drops_reasoning, held, seen } = &self.tabs[tab];
            starter.hides_branches = *page == Page::CopilotKit;
            starter.seen = (*page == Page::Telling).then(|| seen.clone().unwrap_or("none".into()));
            let sent =
                held.messages.iter().filter(|one| !drops_reasoning || one.role != Role::Reasoning);
            parse_input(&json!({"messages": sent.collect::<Vec<_>>()}))
        });
        let mut events = vec![json!({"type": "RUN_STARTED", "threadId": "t1", "runId": "r1"})];
        events.extend(self.answer());
        let snapshot = if tab.is_some() { self.rng.u8(..12) } else { u8::MAX };
        let summary = (snapshot == 0)
            .then(|| Message::assistant(format!("s{}", self.said.len()), self.fresh_text()));
        let has_summed_up = summary.is_some();
        let agent = |input: &RunInput| {
            let mut held = Transcript::default();
            held.messages = input.to_typed().unwrap().messages;
            let mut conversation = Conversation::new(held, Limits::default());
            for event in &events {
                conversation.apply(&EventView::parse(&event.to_string()).unwrap()).unwrap();
            }
            let mut messages = conversation.into_transcript().messages;
            messages.retain(|message| message.role != Role::Reasoning);
            if snapshot == 1 {
                messages.last_mut().unwrap().id += "-renamed";
            }
            if snapshot < 4 {
                let messages = summary.map_or(messages, |summary| vec![summary]);
                events.push(json!({"type": "MESSAGES_SNAPSHOT", "messages": messages}));
            }
            events.push(json!({"type": "RUN_FINISHED", "threadId": "t1", "runId": "r1"}));
            events.iter().map(Value::to_string).collect()
        };
        let ran =
            self.thread.run(input, &starter, settings(Validation::Repair), Ending::Complete, agent);

        let limits = Limits::default();
        let started = ran.frames.iter().next().unwrap().json;
        let opening = ran.opening.to_frames(started, Audience::new(&limits, None));
        self.follower =
            after_frames(std::mem::take(&mut self.follower), &[&opening, &ran.frames.after(1)]);
        (ran, has_summed_up)
    }

    /// Shows a tab its own run, unless it falls asleep in the middle. Says whether it stayed awake.
    fn show(&mut self, tab: usize, ran: &Ran) -> bool {
        let frames: Vec<_> = ran.frames.iter().collect();
        let is_awake = self.rng.u8(..4) > 0;
        let is_text = |frame: &sse::Frame<'_>| frame.json.contains("TEXT_MESSAGE_CONTENT");
        let count =
            if is_awake { frames.len() } else { frames.iter().position(is_text).unwrap() + 1 };
        let mut written = Vec::new();
        for frame in &frames[..count] {
            sse::write_frame(&mut written, None, frame.json);
        }
        let tab = &mut self.tabs[tab];
        tab.held = after_frames(std::mem::take(&mut tab.held), &[&Frames::from_written(written)]);
        tab.seen = tab.held.messages.last().map(|message| message.id.clone());
        is_awake
    }

    fn reload(&mut self, tab: usize) {
        self.tabs[tab].held = self.thread.saved().into_transcript();
        self.tabs[tab].seen = self.path().last().map(|message| message.id.clone());
    }

    fn type_in(&mut self, tab: usize) {
        let before = self.path();
        let leaves = self.thread.leaves().max(1);
        let Tab { page, held, .. } = &self.tabs[tab];
        // Without a word from it, a stale page that can show branches may be taken to have edited.
        let is_ordinary = match page {
            Page::CopilotKit | Page::Telling => true,
            Page::Plain => held.messages == before,
        };
        let is_caught_up = *page == Page::Telling || before.first() == held.messages.first();
        let text = self.fresh_text();
        self.tabs[tab].held.messages.push(Message::user(format!("u{}", self.said.len()), &*text));
        let (ran, has_summed_up) = self.run(Some(tab));
        let heard = ran.input.to_typed().unwrap().messages;
        assert_eq!(heard.last().unwrap().text(), text);
        let is_awake = self.show(tab, &ran);
        if is_ordinary {
            let spoken = |messages: &[Message]| {
                let spoken = messages.iter().filter(|message| message.role != Role::Reasoning);
                texts(&spoken.cloned().collect::<Vec<_>>())
            };
            assert_eq!(
                spoken(&heard),
                [spoken(&before), vec![text]].concat(),
                "the agent gets the whole path"
            );
            if is_awake && is_caught_up {
                assert_eq!(
                    spoken(&self.tabs[tab].held.messages),
                    spoken(&self.path()),
                    "the tab is caught up"
                );
            }
            assert!(has_summed_up || self.thread.leaves() == leaves, "an ordinary turn has forked");
        }
    }

    /// Reloads a tab, and goes back to one of the user's messages there.
    fn go_back(&mut self, tab: usize) {
        self.reload(tab);
        let held = &self.tabs[tab].held.messages;
        let of_user = (0..held.len()).filter(|&at| held[at].role == Role::User).collect::<Vec<_>>();
        let Some(at) = self.rng.choice(of_user) else { return };
        let kept = texts(&held[..at]);
        let edit = match self.rng.u8(..3) {
            0 => held[at].clone(),
            1 if self.tabs[tab].page == Page::Telling => {
                Message::user(format!("e{}", self.said.len()), self.fresh_text())
            }
            _ => Message::user(held[at].id.clone(), self.fresh_text()),
        };
        self.tabs[tab].held.messages.truncate(at);
        self.tabs[tab].held.messages.push(edit.clone());
        let (ran, has_summed_up) = self.run(Some(tab));
        assert_eq!(ran.input.to_typed().unwrap().messages.last(), Some(&edit));
        assert!(has_summed_up || texts(&self.path()).starts_with(&[kept, texts(&[edit])].concat()));
        assert!(ran.findings.iter().any(|finding| finding.code == Code::Branched));
        self.show(tab, &ran);
    }

    fn step(&mut self) {
        let tab = self.rng.usize(..self.tabs.len());
        match self.rng.u8(..12) {
            0 | 1 => self.go_back(tab),
            2 => self.reload(tab),
            3 => {
                let leaves = self.thread.leaves().max(1);
                self.run(None);
                assert_eq!(self.thread.leaves(), leaves);
            }
            _ => self.type_in(tab),
        }
    }

    fn check(&self) {
        let stored = self.thread.all_messages();
        for text in &self.said {
            assert!(texts(&stored).contains(text), "{text} is lost");
        }
        let path = texts(&self.path());
        for text in &path {
            assert_eq!(path.iter().filter(|other| *other == text).count(), 1, "{text} is doubled");
            assert!(self.said.contains(text), "{text} was never said in full");
        }
        assert_eq!(texts(&self.follower.messages), path, "a follower holds the path");
    }
}

#[test]
fn no_message_is_lost_or_doubled_and_an_ordinary_turn_never_forks() {
    for seed in 0..150 {
        let result = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            for _ in 0..24 {
                world.step();
                world.check();
            }
        });
        assert!(result.is_ok(), "seed {seed}");
    }
}
