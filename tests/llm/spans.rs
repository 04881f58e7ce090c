//! The agent's requests to its model as spans.

use serde_json::json;

use crate::peers::{Model, frontend_tools, input, wire};
use crate::support::Collector;

#[tokio::test]
async fn a_request_is_a_span_under_the_runs_and_the_model_is_given_it() {
    let collector = Collector::start().await;
    let model = Model::start().await;
    let hub = collector.hub(&model.table(""), &[]);
    model.then(wire::reply(runbus::llm::Api::OpenAi, "Hello", &[("open", "{}")]));
    hub.run("/", &input(frontend_tools(&["open"]))).await.all().await;
    let spans = collector.next_run().await;
    let run = &spans["invoke_agent default"];
    let chat = &spans["chat m"];
    let traceparent =
        format!("00-{}-{}-01", run["trace"].as_str().unwrap(), chat["id"].as_str().unwrap());
    assert_eq!(model.requests()[0].headers["traceparent"], traceparent);
    let names = [
        "parent",
        "kind",
        "gen_ai.provider.name",
        "gen_ai.response.finish_reasons",
        "gen_ai.usage.input_tokens",
    ];
    let expected = json!([
        run["id"],
        "SPAN_KIND_CLIENT",
        "openai",
        ["tool_call"],
        run["gen_ai.usage.input_tokens"]
    ]);
    assert_eq!(json!(names.map(|name| &chat[name])), expected);
    assert!(
        chat["gen_ai.usage.input_tokens"].is_u64()
            && chat["gen_ai.response.time_to_first_chunk"].is_f64()
    );
}
