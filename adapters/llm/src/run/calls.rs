//! What becomes of a call: it is refused, left to the frontend, put to a person, or run.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use runbus_protocol::types::*;
use serde_json::json;

use super::agent_loop::AgentLoop;
use super::reply::{Draft, Reply, result_event};
use super::toolbox::{Handling, Toolbox};
use crate::approval::{self, PendingCall};
use crate::error::Error;
use crate::history::text_part;
use crate::text::{fresh_id, start_of};
use crate::tool::{Call, Output};

/// The model gets at most this much of one result's text, which is some 80,000 tokens.
const MAX_RESULT_BYTES: usize = 256 << 10;

impl AgentLoop<'_> {
    /// Ends the reply's calls, and runs those that may run. Returns the ids of the calls that are
    /// left for the frontend.
    pub(super) async fn handle_calls(
        &mut self,
        mut reply: Reply,
        toolbox: &Toolbox<'_>,
    ) -> Result<Vec<String>, Error> {
        let mut pending = Vec::new();
        let mut to_run = Vec::new();
        let mut refusals = Vec::new();
        let drafts = reply.take_drafts();
        for (following, draft) in (0..drafts.len()).rev().zip(drafts) {
            let (arguments, decision) =
                self.decide(&draft, reply.is_cut_off && following == 0, toolbox).await;
            let id = draft.id.clone();
            let name = draft.name.clone();
            let refusal = decision.as_ref().err().map(|why| result(&id, Err(why.clone())));
            let is_shown = reply.end_call(draft, &arguments, refusal.as_ref());
            self.host.emit_all(reply.take_events()).await?;
            refusals.extend(refusal);
            match decision {
                Ok((Handling::Frontend, _)) => pending.push(id),
                Ok((Handling::Approval, call)) => {
                    self.waiting.push(approval::interrupt_for(call, &self.host.signing_key()))
                }
                Ok((Handling::Run, call)) => to_run.push(call),
                Err(_) if is_shown => {}
                Err(reason) => {
                    let refused = json!({"name": name, "reason": reason});
                    self.host.emit(Custom::new("runbus.call_refused", refused)).await?;
                }
            }
        }
        self.text = reply.text().to_owned();
        let (events, messages) = reply.finish();
        self.messages.extend(messages.into_iter().chain(refusals));
        self.host.emit_all(events).await?;
        self.run_all(to_run, toolbox).await?;
        Ok(pending)
    }

    /// Acts on the answers to `interrupts`. Those with no answer go on waiting.
    pub(super) async fn resume(
        &mut self,
        interrupts: Vec<Interrupt>,
        toolbox: &Toolbox<'_>,
    ) -> Result<(), Error> {
        let answers = self.input.resume.take().unwrap_or_default();
        let mut to_run = Vec::new();
        let key = self.host.signing_key();
        for interrupt in interrupts {
            let Some(PendingCall { id, name, arguments }) =
                approval::pending_call_of(&interrupt, &key)
            else {
                continue;
            };
            let call = self.call(id, name, arguments);
            let is_in_history = self.restore_in_history(&call);
            let answer = answers.iter().find(|answer| answer.interrupt_id == interrupt.id);
            let refusal = match answer.map(approval::refusal_in) {
                // The user has edited the thread, and the question has gone with what followed.
                None | Some(Some(_)) if !is_in_history => continue,
                None => {
                    self.waiting.push(interrupt);
                    continue;
                }
                Some(Some(declined)) => Some(declined),
                // The rules may have changed while the call waited.
                Some(None) => self.handling(&call, toolbox).await.err(),
            };
            if !is_in_history {
                self.announce_again(&call).await?;
            }
            match refusal {
                Some(why) => self.answer(&call.id, Err(why)).await?,
                None => to_run.push(call),
            }
        }
        // A hub asks the question again if the run that answers it fails before any event. This
        // event counts the answer as used, so that the call cannot run twice.
        for call in &to_run {
            self.host
                .emit(Custom::new("runbus.call_approved", json!({"toolCallId": call.id})))
                .await?;
        }
        self.run_all(to_run, toolbox).await
    }

    /// The call's final arguments, and how it is to be handled or why it is refused.
    async fn decide(
        &self,
        draft: &Draft,
        may_be_cut_off: bool,
        toolbox: &Toolbox<'_>,
    ) -> (String, Result<(Handling, Call), String>) {
        match draft.arguments.recover(may_be_cut_off) {
            Ok((text, arguments)) => {
                let call = self.call(draft.id.clone(), draft.name.clone(), arguments);
                (text, self.handling(&call, toolbox).await.map(|handling| (handling, call)))
            }
            Err(why) => (draft.arguments.text().into(), Err(format!("{why}, so nothing was run"))),
        }
    }

    async fn handling(&self, call: &Call, toolbox: &Toolbox<'_>) -> Result<Handling, String> {
        let handling = toolbox.handling(&call.name)?;
        match self.agent.on_calls.denial(call).await {
            Some(reason) => Err(format!("the call was denied: {reason}")),
            None => Ok(handling),
        }
    }

    fn call(&self, id: String, name: String, arguments: Map) -> Call {
        let thread_id = self.input.thread_id.clone();
        let caller = self.host.caller.clone();
        Call { id, name, arguments, thread_id, caller }
    }

    /// Runs `calls` at once, and takes each result as it comes.
    async fn run_all(&mut self, calls: Vec<Call>, toolbox: &Toolbox<'_>) -> Result<(), Error> {
        let host = self.host;
        let mut running = FuturesUnordered::new();
        for call in calls {
            running.push(async move { (call.id.clone(), toolbox.run(call, host).await) });
        }
        while let Some((id, output)) = running.next().await {
            self.answer(&id, output).await?;
        }
        Ok(())
    }

    async fn answer(&mut self, call_id: &str, output: Output) -> Result<(), Error> {
        let mut result = result(call_id, output);
        // Some clients send an approval as the call's result too. The real one takes its place.
        let sent = self.messages.iter().rposition(|held| held.tool_call_id == result.tool_call_id);
        if let Some(at) = sent {
            result.id = self.messages.remove(at).id;
        }
        let event = result_event(&result);
        self.messages.insert(sent.unwrap_or(self.messages.len()), result);
        self.host.emit(event).await
    }

    /// Overwrites the history's copy of `call` with what the person was asked about, since a client
    /// may have changed it. Returns whether the history has the call.
    fn restore_in_history(&mut self, call: &Call) -> bool {
        let mut calls =
            self.messages.iter_mut().flat_map(|held| held.tool_calls.iter_mut().flatten());
        let Some(held) = calls.rfind(|held| held.id == call.id) else { return false };
        held.function = FunctionCall::new(&call.name, json!(call.arguments).to_string());
        true
    }

    /// Adds an approved call to the thread again, after an edit has removed it.
    async fn announce_again(&mut self, call: &Call) -> Result<(), Error> {
        let id = fresh_id();
        let arguments = json!(call.arguments).to_string();
        let events = vec![
            ToolCallStart::new(&call.id, &call.name).with_parent_message_id(&id).into(),
            ToolCallArgs::new(&call.id, &arguments).into(),
            ToolCallEnd::new(&call.id).into(),
        ];
        self.messages.retain(|held| held.tool_call_id.as_ref() != Some(&call.id));
        let call = ToolCall::function(&call.id, &call.name, arguments);
        self.messages.push(Message::new(id, Role::Assistant).with_tool_calls([call]));
        self.host.emit_all(events).await
    }
}

/// The message that answers a call. A failure is in its content too, since events have only that.
fn result(call_id: &str, output: Output) -> Message {
    let message = |content: Content| Message::tool(fresh_id(), call_id, content);
    let shortened_part = |part| match part {
        ContentPart::Text(TextPart { text, .. }) => text_part(shortened(text)),
        other => other,
    };
    match output {
        Ok(Content::Parts(parts)) => {
            message(Content::Parts(parts.into_iter().map(shortened_part).collect()))
        }
        Ok(content) => message(shortened(content.text().into()).into()),
        Err(error) => {
            let error = shortened(error);
            message(format!("Error: {error}").into()).with_error(error)
        }
    }
}

fn shortened(text: String) -> String {
    match start_of(&text, MAX_RESULT_BYTES) {
        start if start.len() < text.len() => {
            format!("{start}\n[The rest was cut: there were {} bytes.]", text.len())
        }
        _ => text,
    }
}
