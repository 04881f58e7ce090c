//! Rules that allow something, or deny it with a reason.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

/// What a guardrail decides.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It may pass.
    Allow,
    /// It may not, for this reason. Viewers see the reason.
    Deny(String),
}

type Check<T> = dyn Fn(T) -> BoxFuture<'static, Verdict> + Send + Sync;

/// The guardrails on one kind of thing.
#[derive(Clone)]
pub(crate) struct Guardrails<T>(Vec<Arc<Check<T>>>);

impl<T: Clone> Guardrails<T> {
    pub fn none() -> Self {
        Self(Vec::new())
    }

    pub fn add<F>(&mut self, check: impl Fn(T) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Verdict> + Send + 'static,
    {
        self.0.push(Arc::new(move |subject| check(subject).boxed()));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The reason of the first guardrail that denies `subject`.
    pub async fn denial(&self, subject: &T) -> Option<String> {
        for check in &self.0 {
            if let Verdict::Deny(reason) = check(subject.clone()).await {
                return Some(reason);
            }
        }
        None
    }
}
