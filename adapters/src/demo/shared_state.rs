//! Shared state: the agent reads what the user has edited, and writes back its own change.

use runbus_bus::{AgentError, Emitter};
use runbus_protocol::RunAgentInput;
use serde_json::{Value, json};

use super::say;

pub(super) async fn run(input: RunAgentInput, out: Emitter) -> Result<(), AgentError> {
    let object =
        |value: Option<&Value>| value.and_then(Value::as_object).cloned().unwrap_or_default();
    let mut state = object(input.state.as_ref());
    let mut recipe = object(state.get("recipe"));
    let mut ingredients =
        recipe.get("ingredients").and_then(Value::as_array).cloned().unwrap_or_default();

    ingredients.push(json!({"name": input.last_user_text(), "amount": "to taste"}));
    let count = ingredients.len();
    recipe.insert("ingredients".into(), ingredients.into());
    state.insert("recipe".into(), recipe.into());
    out.state(state.into()).await?;
    Ok(say(&out, &format!("Added. That is ingredient number {count}.")).await?)
}
