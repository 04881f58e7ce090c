//! The hub loads every config file in the manual, and every Cargo manifest names real features.
//!
//! A TOML snippet with a table `[dependencies]` is a Cargo manifest. Any other is a whole config
//! file.

use std::fs;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use toml::{Table, Value};

use crate::page::{Page, assert_no_problems, root};

/// The providers of the LLM agent read these variables without the file naming them.
const PROVIDER_KEYS: [&str; 3] = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "DEEPSEEK_API_KEY"];

/// A thread's export, which stands in for the file of any replay agent.
const EXPORT: &str = "tests/released/81c74d1/plain.ndjson";

fn problems(page: &Page) -> Vec<String> {
    let mut problems = Vec::new();
    for snippet in page.snippets.iter().filter(|snippet| snippet.label == "toml") {
        if let Err(problem) = check(&snippet.code) {
            problems.push(format!("{}: {problem}", snippet.location));
        }
    }
    problems
}

fn check(text: &str) -> Result<(), String> {
    let table = text.parse::<Table>().map_err(|error| error.to_string())?;
    match table.get("dependencies").and_then(Value::as_table) {
        Some(dependencies) => check_dependencies(dependencies),
        None => start_hub(text, &table),
    }
}

/// Starts a hub with the config file `text`, and lets it stop at once.
///
/// The flags override any store or address in the file, and a hub calls an agent, a webhook or a
/// key server only for a request. So this contacts nothing.
fn start_hub(text: &str, config: &Table) -> Result<(), String> {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("runbus.toml"), text).unwrap();
    for file in agent_settings(config, "file") {
        fs::copy(root().join(EXPORT), directory.path().join(file)).unwrap();
    }
    let in_strings = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    let variables = in_strings.chain(agent_settings(config, "api_key_env")).chain(PROVIDER_KEYS);
    // A value of this form is good as a token, as a JWT's secret and as a webhook's secret.
    let values = (0..).map(|number| format!("whsec_{number:044}"));

    let output = Command::new(env!("CARGO_BIN_EXE_runbus"))
        .args(["serve", "--config", "runbus.toml", "--until-stdin-closes"])
        .args(["--listen", "127.0.0.1:0", "--store", "memory"])
        .current_dir(&directory)
        .env_clear()
        .envs(variables.zip(values))
        .stdin(Stdio::null())
        .output()
        .unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

/// The text that each agent in `config` has under `key`.
fn agent_settings<'c>(config: &'c Table, key: &'c str) -> impl Iterator<Item = &'c str> {
    let agents = config.get("agents").and_then(Value::as_table).into_iter().flat_map(Table::values);
    agents.filter_map(move |agent| agent.get(key)?.as_str())
}

/// Checks each dependency that is one of this repository's crates.
fn check_dependencies(dependencies: &Table) -> Result<(), String> {
    let workspace = &manifest(".")["workspace"]["dependencies"];
    for (name, dependency) in dependencies.iter().filter(|(name, _)| name.starts_with("runbus")) {
        let directory = match workspace.get(name) {
            Some(member) => member["path"].as_str().unwrap(),
            None if name == "runbus" => "",
            None => return Err(format!("there is no crate {name}")),
        };
        let path = dependency.get("path").and_then(Value::as_str);
        if path.is_some_and(|path| !path.ends_with(directory)) {
            return Err(format!("the crate {name} is in {directory}"));
        }
        let manifest = manifest(directory);
        for feature in dependency.get("features").and_then(Value::as_array).into_iter().flatten() {
            let known = manifest.get("features").and_then(|known| known.get(feature.as_str()?));
            if known.is_none() {
                return Err(format!("the crate {name} has no feature {feature}"));
            }
        }
    }
    Ok(())
}

fn manifest(directory: &str) -> Table {
    fs::read_to_string(root().join(directory).join("Cargo.toml")).unwrap().parse().unwrap()
}

#[test]
fn every_toml_snippet_loads() {
    assert_no_problems(Page::all().iter().flat_map(problems));
}

#[test]
fn a_snippet_that_does_not_load_is_reported() {
    let cases = [
        ("[agents.default", "TOML parse error"),
        ("[limits]\nmax_runs = 1", "max_runs"),
        ("[agents.default]\nkind = 'upstream'", "url"),
        ("[tenants.acme]\nagents = ['nobody']", "nobody"),
        ("[dependencies]\nrunbus = { features = ['sqlite', 'mysql'] }", "no feature \"mysql\""),
        ("[dependencies]\nrunbus-client = { path = 'runbus/client' }", "is in runtime/client"),
        ("[dependencies]\nrunbus-nothing = '1'", "no crate runbus-nothing"),
    ];
    for (toml, cause) in cases {
        let reported = problems(&Page::parse("new.md", &format!("```toml\n{toml}\n```"))).concat();
        assert!(
            reported.starts_with("new.md:1: ") && reported.contains(cause),
            "{toml}: {reported}"
        );
    }
}
