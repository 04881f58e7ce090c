//! Shared state: the agent reads what the user has edited, and writes back its own change.

use runbus_bus::{AgentError, Emitter};
use runbus_protocol::RunAgentInput;
use serde_json::json;

use super::say;

pub(super) async fn run(input: RunAgentInput, out: Emitter) -> Result<(), AgentError> {
    let ingredient = json!({"name": input.last_user_text(), "amount": "to taste"});
    let mut state = input.state.unwrap_or_default();
    let mut recipe = state.member("recipe").unwrap_or_default();
    let mut ingredients = recipe.member("ingredients").unwrap_or_default();

    let count = ingredients.push(ingredient);
    recipe.set_member("ingredients", ingredients);
    state.set_member("recipe", recipe);
    out.state(state).await?;
    Ok(say(&out, &format!("Added. That is ingredient number {count}.")).await?)
}
