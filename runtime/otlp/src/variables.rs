//! The variables that OpenTelemetry's libraries leave to their user. They read the others, such as
//! the headers and the sizes of batches, themselves, but pass over a mistake without a word. So
//! those are checked here too.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::header::HeaderName;
use runbus_bus::Sampler;

const DEFAULT_TIMEOUT_MILLISECONDS: u64 = 10_000;
const DEFAULT_QUEUE_SIZE: u64 = 2048;
/// The library allocates the whole queue at once.
const MAX_NUMBER: u64 = 1_000_000;
/// A shorter value, such as the number of an organisation, may be in other variables by chance.
const MIN_SECRET_BYTES: usize = 8;
const CAPTURE_CONTENT: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";

/// Why spans cannot be sent as the variables ask. It repeats no value that may be a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(crate) String);

#[derive(Debug, PartialEq)]
pub(crate) struct Settings {
    /// The collector's scheme, host and port.
    pub collector: String,
    pub queue_size: usize,
    pub sampler: Sampler,
    pub captures_content: bool,
    pub timeout: Duration,
}

/// Gives a variable's value. One that is empty counts as unset.
pub(crate) type Variables<'v> = &'v dyn Fn(&str) -> Option<String>;

pub(crate) fn of_process(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The values of the headers that are sent to the collector. No agent's program may inherit them.
pub fn secrets() -> Vec<String> {
    let lists = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"];
    let mut secrets = Vec::new();
    for list in lists.into_iter().filter_map(of_process) {
        let values = list.split(',').filter_map(|pair| Some(pair.split_once('=')?.1.trim()));
        let values = values.filter(|value| value.len() >= MIN_SECRET_BYTES);
        secrets
            .extend(values.map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned()));
        secrets.push(list);
    }
    secrets
}

impl Settings {
    /// Gives `None` if tracing is off, which it is unless an endpoint is set.
    pub fn read(variables: Variables<'_>) -> Result<Option<Self>, SetupError> {
        let word = |name: &str| variables(name).map(|value| value.to_ascii_lowercase());
        let of_exporter = |name: &str| {
            word(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
                .or_else(|| word(&format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let is_wanted = word("OTEL_SDK_DISABLED").is_none_or(|word| word != "true")
            && word("OTEL_TRACES_EXPORTER")
                .is_none_or(|list| list.split(',').any(|name| name.trim() == "otlp"));
        let Some(endpoint) = of_exporter("ENDPOINT").filter(|_| is_wanted) else { return Ok(None) };
        let Some(endpoint) = runbus_client::http_url(&endpoint) else {
            return Err(refusal(
                "OTEL_EXPORTER_OTLP_ENDPOINT",
                "begin with http:// or https:// and name a host",
            ));
        };
        if of_exporter("HEADERS").is_some_and(|list| !list.split_terminator(',').all(is_header)) {
            return Err(refusal(
                "OTEL_EXPORTER_OTLP_HEADERS",
                "be pairs such as authorization=Bearer%20KEY, separated by commas",
            ));
        }
        if of_exporter("PROTOCOL").is_some_and(|protocol| protocol != "http/protobuf") {
            return Err(refusal(
                "OTEL_EXPORTER_OTLP_PROTOCOL",
                "be http/protobuf, which collectors take on port 4318",
            ));
        }
        let timeout = number("OTEL_EXPORTER_OTLP_TIMEOUT", of_exporter("TIMEOUT"))?;
        let number_in = |name: &str| number(name, variables(name));
        let queue_size = number_in("OTEL_BSP_MAX_QUEUE_SIZE")?;
        number_in("OTEL_BSP_MAX_EXPORT_BATCH_SIZE")?;
        number_in("OTEL_BSP_SCHEDULE_DELAY")?;
        let captures_content = match word(CAPTURE_CONTENT).as_deref() {
            Some("true" | "span_only" | "span_and_event") => true,
            None | Some("false" | "no_content" | "event_only") => false,
            Some(_) => return Err(refusal(CAPTURE_CONTENT, "be true or false")),
        };
        let sampler = sampler(word("OTEL_TRACES_SAMPLER"), word("OTEL_TRACES_SAMPLER_ARG"))?;
        Ok(Some(Self {
            collector: endpoint.origin().ascii_serialization(),
            queue_size: queue_size.unwrap_or(DEFAULT_QUEUE_SIZE) as usize,
            sampler,
            captures_content,
            timeout: Duration::from_millis(timeout.unwrap_or(DEFAULT_TIMEOUT_MILLISECONDS)),
        }))
    }
}

fn is_header(pair: &str) -> bool {
    pair.split_once('=').is_some_and(|(name, value)| {
        HeaderName::try_from(name.trim()).is_ok() && !value.trim().is_empty()
    })
}

/// A count, or a time in milliseconds.
fn number(variable: &str, text: Option<String>) -> Result<Option<u64>, SetupError> {
    let Some(text) = text else { return Ok(None) };
    let number = text.parse().ok().filter(|number| (1..=MAX_NUMBER).contains(number));
    let rule = format!("be a number from 1 to {MAX_NUMBER}, with no unit");
    number.map(Some).ok_or_else(|| refusal(variable, &rule))
}

fn sampler(name: Option<String>, argument: Option<String>) -> Result<Sampler, SetupError> {
    let name = name.as_deref().unwrap_or("parentbased_always_on");
    let of_roots = name.strip_prefix("parentbased_");
    let ratio = match of_roots.unwrap_or(name) {
        "always_on" => 1.0,
        "always_off" => 0.0,
        "traceidratio" => {
            let ratio = argument.map_or(Some(1.0), |text| text.parse().ok());
            let ratio = ratio.filter(|ratio| (0.0..=1.0).contains(ratio));
            ratio.ok_or_else(|| refusal("OTEL_TRACES_SAMPLER_ARG", "be a number from 0 to 1"))?
        }
        _ => {
            let names =
                "be always_on, always_off or traceidratio, or one of those after parentbased_";
            return Err(refusal("OTEL_TRACES_SAMPLER", names));
        }
    };
    Ok(Sampler { ratio, follows_parent: of_roots.is_some() })
}

fn refusal(variable: &str, rule: &str) -> SetupError {
    SetupError(format!("{variable} must {rule}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: &str = "EXPORTER_OTLP_ENDPOINT=http://collector:4318";

    fn read(assignments: &[&str]) -> Result<Option<Settings>, String> {
        let variables = |name: &str| {
            let prefix = format!("{}=", name.strip_prefix("OTEL_")?);
            assignments
                .iter()
                .find_map(|assignment| assignment.strip_prefix(&prefix))
                .map(Into::into)
        };
        Settings::read(&variables).map_err(|error| error.0)
    }

    #[test]
    fn tracing_is_off_unless_an_endpoint_is_set_and_nothing_turns_it_off() {
        assert_eq!(read(&["TRACES_SAMPLER=nonsense"]), Ok(None));
        assert_eq!(read(&[ENDPOINT, "SDK_DISABLED=True"]), Ok(None));
        assert_eq!(read(&[ENDPOINT, "TRACES_EXPORTER=none"]), Ok(None));
        let sampler = Sampler { ratio: 1.0, follows_parent: true };
        let defaults = Settings {
            collector: "http://collector:4318".into(),
            queue_size: 2048,
            sampler,
            captures_content: false,
            timeout: Duration::from_secs(10),
        };
        assert_eq!(read(&[ENDPOINT]), Ok(Some(defaults)));
    }

    #[test]
    fn a_variable_for_traces_beats_the_general_one_and_letter_case_does_not_matter() {
        let settings = read(&[
            ENDPOINT,
            "EXPORTER_OTLP_PROTOCOL=grpc",
            "EXPORTER_OTLP_TRACES_PROTOCOL=HTTP/protobuf",
            "EXPORTER_OTLP_HEADERS=Authorization=Basic a2V5cw==, x-org=7,",
            "TRACES_SAMPLER=TraceIdRatio",
            "TRACES_SAMPLER_ARG=0.25",
        ]);
        assert_eq!(
            settings.unwrap().unwrap().sampler,
            Sampler { ratio: 0.25, follows_parent: false }
        );
    }

    #[test]
    fn a_wrong_value_is_refused_by_the_name_of_its_variable() {
        for wrong in [
            "EXPORTER_OTLP_ENDPOINT=collector:4318",
            "EXPORTER_OTLP_PROTOCOL=grpc",
            "EXPORTER_OTLP_TIMEOUT=10s",
            "EXPORTER_OTLP_HEADERS=Authorization: Bearer key",
            "EXPORTER_OTLP_HEADERS=Authorization: Basic a2V5cw==",
            "BSP_SCHEDULE_DELAY=5s",
            "BSP_MAX_QUEUE_SIZE=0",
            "BSP_MAX_EXPORT_BATCH_SIZE=many",
            "TRACES_SAMPLER=xray",
            "TRACES_SAMPLER_ARG=10",
            "INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=yes",
        ] {
            let refusal = read(&[wrong, ENDPOINT, "TRACES_SAMPLER=traceidratio"]).unwrap_err();
            let (name, _) = wrong.split_once('=').unwrap();
            assert!(refusal.starts_with(&format!("OTEL_{name} must")), "{refusal}");
        }
    }
}
