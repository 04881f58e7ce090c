//! `${NAME}` in the config file's strings.
//!
//! Variables are replaced after parsing, so a value stays text whatever it holds. `$${` is a
//! literal `${`.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::problem::Problem;

/// Processes need these, and paths in a config are often written with them.
const NOT_SECRET: [&str; 5] = ["HOME", "PATH", "PWD", "TMPDIR", "USER"];

/// Replaces every variable in `table`, and adds the secret ones' values to `used`.
pub fn expand(table: &mut DeTable<'_>, used: &mut Vec<String>) -> Result<(), Problem> {
    for (_, value) in table.iter_mut() {
        expand_value(value, used)?;
    }
    Ok(())
}

fn expand_value(value: &mut Spanned<DeValue<'_>>, used: &mut Vec<String>) -> Result<(), Problem> {
    let offset = value.span().start;
    match value.get_mut() {
        DeValue::String(text) => {
            *text = expand_text(text, used).map_err(|message| Problem::at(offset, message))?.into()
        }
        DeValue::Array(values) => {
            for value in values.iter_mut() {
                expand_value(value, used)?;
            }
        }
        DeValue::Table(table) => expand(table, used)?,
        _ => {}
    }
    Ok(())
}

fn expand_text(mut text: &str, used: &mut Vec<String>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            text = rest;
            continue;
        }
        let (name, after) = rest
            .split_once('}')
            .ok_or("a ${ is not closed; write $${ for the two characters themselves")?;
        let value = std::env::var(name)
            .map_err(|_| format!("the environment variable {name} is not set"))?;
        expanded.extend([before, &value]);
        if !NOT_SECRET.contains(&name) {
            used.push(value);
        }
        text = after;
    }
    Ok(expanded + text)
}
