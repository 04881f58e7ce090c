//! `kind = "llm"` in the config file.

use serde_json::json;

use crate::peers::{Model, frontend_tools, input, of_each, user, wire};
use crate::support::{HubProcess, runbus};

#[tokio::test]
async fn the_settings_reach_the_provider() {
    let model = Model::start().await;
    let settings = r#"
        provider = "anthropic"
        api_key_env = "MODEL_KEY"
        system_prompt = "Be brief."
        temperature = 1
        max_output_tokens = 2000
        max_input_tokens = 100
        images = false
        prompt_caching = false
        headers = { anthropic-beta = "some-feature" }
        extra_body = { thinking = { type = "adaptive" } }
        description = "A helper"
    "#;
    let hub = HubProcess::start_with(&model.table(settings), |command| {
        command.env("MODEL_KEY", Model::KEY);
    });
    model.then(wire::reply(runbus::llm::Api::Anthropic, "Hello", &[]));
    let image = json!([{"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}}]);
    let messages = json!({"messages": [user("x".repeat(300)), user(image)]});
    assert_eq!(hub.run("/", &input(messages)).await.all().await.text(), "Hello");
    let request = &model.requests()[0];
    let headers =
        ["x-api-key", "anthropic-version", "anthropic-beta"].map(|name| &request.headers[name]);
    assert_eq!(headers, [Model::KEY, "2023-06-01", "some-feature"]);
    let expected = json!({
        "model": "m", "system": "Be brief.", "temperature": 1.0, "max_tokens": 2000, "stream": true,
        "messages": [{"role": "user", "content": [{"type": "text", "text": "[An image that you cannot be given]"}]}],
        "thinking": {"type": "adaptive"},
    });
    assert_eq!(request.body, expected);
}

#[tokio::test]
async fn guardrails_are_patterns() {
    let model = Model::start().await;
    let hub = HubProcess::start(&model.table(
        r#"guardrails = [
            { on = "input", deny = "password", reason = "No passwords" },
            { on = "output", deny = '\d{16}', reason = "No cards" },
            { on = "tool_call", tools = ["open"], deny = "^/etc/", reason = "Not there" },
            { on = "tool_call", tools = ["wipe"], reason = "Never" },
        ]"#,
    ));
    let run = async |more| hub.run("/", &input(more)).await.all().await;
    assert_eq!(
        run(json!({"messages": [user("My PASSWORD")]})).await.last()["message"],
        "No passwords"
    );
    model.then(wire::answer("1234567812345678"));
    assert_eq!(run(json!({})).await.last()["message"], "No cards");
    let escaped = r#"{"paths":["\u002fetc/hosts"]}"#;
    model.then(wire::calling(&[
        ("open", escaped),
        ("wipe", ""),
        ("open", r#"{"paths":["/tmp"]}"#),
        ("name", escaped),
    ]));
    let seen = run(frontend_tools(&["open", "wipe", "name"])).await;
    assert_eq!(of_each(&seen, "TOOL_CALL_END", "toolCallId"), ["c2", "c3"]);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("runbus.toml");
    for (lines, expected) in [
        ("temprature = 1", "line 5: unknown field `temprature`, expected one of `provider`"),
        ("url = \"x\"", "line 5: unknown field `url`"),
        ("provider = \"ollama\"", "line 5: unknown variant `ollama`, expected one of `openai`"),
        ("[agents.b]\nkind = \"model\"\nbase_url = \"x\"", "line 6: unknown variant `model`"),
        ("max_turns = 0", "line 5: invalid value"),
        ("\n[agents.a.mcp.files]\naprove = true", "line 7: unknown field `aprove`"),
        (
            "mcp.files = {}",
            "line 1: agent a: the MCP server files: it needs either a command or a url",
        ),
        (
            "guardrails = [{ on = \"input\", deny = \"(\", reason = \"\" }]",
            "line 5: this is not a regular expression",
        ),
        ("guardrails = [{ on = \"input\", reason = \"\" }]", "needs a pattern"),
        ("api_key_env = \"NO_SUCH_KEY\"", "the environment variable NO_SUCH_KEY is not set"),
        (
            "api_key_env = \"sk-pasted-key\"",
            "api_key_env must be the name of an environment variable",
        ),
        ("[agents.b]\nkind = \"llm\"", "line 5: missing field `model`"),
        (
            "[agents.b]\nkind = \"llm\"\nmodel = \"m\"\nprovider = \"azure\"",
            "line 5: agent b: the provider azure needs a base_url",
        ),
        (
            "[agents.b]\nkind = \"llm\"\nmodel = \"m\"\nbase_url = \"models.test:80\"",
            "base_url: the URL must begin with http",
        ),
        ("[agents.b]\nkind = \"echo\"\nmodel = \"m\"", "line 7: unknown field `model`"),
    ] {
        let config = format!(
            "[agents.a]\nkind = \"llm\"\nmodel = \"m\"\nbase_url = \"http://models.test\"\n{lines}\n"
        );
        std::fs::write(&path, config).unwrap();
        // Should the config pass, the store fails, so that no hub is left running.
        let output = runbus()
            .args(["serve", "--store", "none", "--listen", "127.0.0.1:0", "--config"])
            .arg(&path)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains(expected) && !said.contains("sk-pasted"), "{lines}: {said}");
    }
}
