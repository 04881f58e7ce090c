//! Dependencies between the workspace's crates point one way.

use crate::assert_none;
use crate::workspace::{self, Package};

/// Each crate, lowest first, with the crates that it may depend on. Tests may use any crate.
const ALLOWED: [(&str, &[&str]); 10] = [
    ("protocol", &[]),
    ("store", &["protocol"]),
    ("client", &["protocol"]),
    ("bus", &["protocol", "store"]),
    ("server", &["protocol", "store", "client", "bus"]),
    ("adapters", &["protocol", "client", "bus"]),
    ("llm", &["protocol", "client", "bus", "adapters"]),
    ("otlp", &["client", "bus"]),
    ("load", &["protocol", "store", "client", "bus", "server", "adapters"]),
    (
        "runbus",
        &["protocol", "store", "client", "bus", "server", "adapters", "llm", "otlp", "load"],
    ),
];

fn problems(packages: &[Package]) -> Vec<String> {
    let mut problems = Vec::new();
    for Package { name, dependencies, .. } in packages {
        let Some((_, allowed)) = ALLOWED.iter().find(|(listed, _)| *listed == short(name)) else {
            problems.push(format!("{name} is not listed in {}", file!()));
            continue;
        };
        for dependency in dependencies {
            let is_ours = packages.iter().any(|package| package.name == dependency.name);
            let is_for_tests = dependency.kind.as_deref() == Some("dev");
            if is_ours && !is_for_tests && !allowed.contains(&short(&dependency.name)) {
                problems.push(format!("{name} may not depend on {}", dependency.name));
            }
        }
    }
    problems
}

fn short(package: &str) -> &str {
    package.strip_prefix("runbus-").unwrap_or(package)
}

#[test]
fn crates_depend_only_on_lower_ones() {
    assert_none(&problems(&workspace::packages()));
}

#[test]
fn an_upward_dependency_and_an_unlisted_crate_are_found() {
    let packages: Vec<Package> = serde_json::from_str(
        r#"[
            {"name": "runbus-store", "targets": [], "dependencies": [{"name": "runbus-bus"}]},
            {"name": "runbus-client", "targets": [], "dependencies": [{"name": "runbus-bus", "kind": "dev"}]},
            {"name": "runbus-bus", "targets": [], "dependencies": [{"name": "runbus-store"}, {"name": "tokio"}]},
            {"name": "runbus-new", "targets": [], "dependencies": []}
        ]"#,
    )
    .unwrap();
    assert_eq!(
        problems(&packages),
        [
            "runbus-store may not depend on runbus-bus",
            "runbus-new is not listed in tests/structure/crates.rs"
        ]
    );
}
