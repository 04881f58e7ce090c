//! A provider of the user's own, with no HTTP.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use runbus::llm::{Delta, Deltas, Error, Provider, Request};

type Script = dyn Fn(&Request, usize) -> Vec<Result<Delta, Error>> + Send + Sync;

#[derive(Clone)]
pub struct Own {
    script: Arc<Script>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Own {
    /// Gives these replies in order, and then the last one again.
    pub fn replying<const N: usize>(replies: [Vec<Delta>; N]) -> Self {
        Self::new(move |_, number| replies[number.min(N - 1)].iter().cloned().map(Ok).collect())
    }

    /// `script` gets each request, and how many came before it.
    pub fn new(
        script: impl Fn(&Request, usize) -> Vec<Result<Delta, Error>> + Send + Sync + 'static,
    ) -> Self {
        Self { script: Arc::new(script), requests: Arc::default() }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The newest request's messages, each as `Role: text`.
    pub fn last_heard(&self) -> Vec<String> {
        let messages = self.requests().pop().unwrap().messages;
        messages.iter().map(|message| format!("{:?}: {}", message.role, message.text())).collect()
    }
}

impl Provider for Own {
    fn stream<'a>(&'a self, request: &'a Request) -> Deltas<'a> {
        let mut requests = self.requests.lock().unwrap();
        requests.push(request.clone());
        futures::stream::iter((self.script)(request, requests.len() - 1)).boxed()
    }
}

pub fn says(text: &str) -> Vec<Delta> {
    vec![Delta::Text(text.into())]
}

/// Calls by name and arguments, with the ids `c0`, `c1` and so on.
pub fn calls(calls: &[(&str, &str)]) -> Vec<Delta> {
    let call = |(index, &(name, arguments)): (usize, &(&str, &str))| Delta::Call {
        index,
        id: format!("c{index}"),
        name: name.into(),
        arguments: arguments.into(),
    };
    calls.iter().enumerate().map(call).collect()
}
