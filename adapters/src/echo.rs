//! The agent of the kind `echo`, which says the user's message back.

use runbus_bus::AgentSpec;
use serde::Deserialize;

use crate::config::{AgentTable, BuildContext};
use crate::function::ThreadAgent;

/// The keys of `kind = "echo"`. It has none of its own.
#[derive(Deserialize)]
pub struct Table {}

impl AgentTable for Table {
    fn build(&self, _: &BuildContext<'_>) -> anyhow::Result<AgentSpec> {
        Ok(echo())
    }
}

/// An agent that says the user's last message back.
pub fn echo() -> AgentSpec {
    let mut spec = AgentSpec::new(ThreadAgent::untyped(|input, out| async move {
        out.text("You said: ").await?;
        out.text(input.last_user_text()).await?;
        Ok(())
    }));
    spec.description = "Says your message back".into();
    spec
}
