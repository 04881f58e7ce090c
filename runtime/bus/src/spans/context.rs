//! Reading a caller's `traceparent`, sampling, and placing a run in the trace.

use std::sync::Arc;

use runbus_store::TraceContext;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::SpanExporter;

/// W3C Trace Context asks that a `tracestate` of this size be passed on.
const MAX_STATE_BYTES: usize = 512;

/// How a hub traces its runs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Tracing {
    /// Where spans go.
    pub exporter: Arc<dyn SpanExporter>,
    /// Which runs get spans.
    pub sampler: Sampler,
    /// Whether spans have messages, and tools' arguments and results.
    pub captures_content: bool,
}

/// Which runs get spans.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sampler {
    /// The share of traces that are sampled, from 0 to 1.
    pub ratio: f64,
    /// Whether a trusted caller's choice counts in place of the ratio.
    pub follows_parent: bool,
}

/// The span in which a caller has made its request.
#[derive(Debug, Clone, PartialEq)]
pub struct TraceParent {
    trace_id: String,
    span_id: String,
    is_sampled: bool,
    state: Option<String>,
    is_trusted: bool,
}

impl Tracing {
    /// Sends `exporter` the spans of every run that its caller has not left unsampled, without
    /// content.
    pub fn new(exporter: Arc<dyn SpanExporter>) -> Self {
        let sampler = Sampler { ratio: 1.0, follows_parent: true };
        Self { exporter, sampler, captures_content: false }
    }
}

impl TraceParent {
    /// Reads the headers `traceparent` and `tracestate`. It gives `None` if the first is malformed.
    pub fn parse(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let mut fields = traceparent.trim().split('-');
        let mut next = |digits: usize| {
            let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            fields.next().filter(|field| field.len() == digits && field.bytes().all(is_digit))
        };
        let [version, trace_id, span_id, flags] = [next(2)?, next(32)?, next(16)?, next(2)?];
        let is_zero = |id: &str| id.bytes().all(|digit| digit == b'0');
        // A later version may have more fields.
        let has_extra_field = version == "00" && fields.next().is_some();
        if version == "ff" || has_extra_field || is_zero(trace_id) || is_zero(span_id) {
            return None;
        }
        let fits_in_header = |state: &&str| {
            (1..=MAX_STATE_BYTES).contains(&state.len())
                && state.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        };
        Some(Self {
            trace_id: trace_id.into(),
            span_id: span_id.into(),
            is_sampled: u8::from_str_radix(flags, 16).ok()? & 1 == 1,
            state: tracestate.map(str::trim).filter(fits_in_header).map(Into::into),
            is_trusted: true,
        })
    }

    /// Marks the parent as one that an end user has chosen. It then has no say in sampling.
    #[must_use]
    pub fn untrusted(self) -> Self {
        Self { is_trusted: false, ..self }
    }
}

impl Sampler {
    /// A trace id's last 64 bits decide, as in OpenTelemetry's own samplers. So services with the
    /// same ratio choose the same traces.
    fn samples(self, trace_id: &str, parent: Option<&TraceParent>) -> bool {
        let number = match parent {
            Some(parent) if !parent.is_trusted => random_number(),
            Some(parent) if self.follows_parent => return parent.is_sampled,
            _ => u64::from_str_radix(&trace_id[16..], 16).unwrap_or(0),
        };
        self.ratio >= 1.0 || (number as f64) < self.ratio * u64::MAX as f64
    }
}

/// The place of a new run. A hub that is not tracing only hands its caller's trace on.
pub(crate) fn place_run(
    tracing: Option<&Tracing>,
    parent: Option<&TraceParent>,
) -> Option<Box<TraceContext>> {
    let trace_id = match parent {
        Some(parent) => parent.trace_id.clone(),
        None => tracing.map(|_| new_span_id() + &new_span_id())?,
    };
    let is_sampled = match tracing {
        Some(tracing) => tracing.sampler.samples(&trace_id, parent),
        None => parent.is_some_and(|parent| parent.is_sampled),
    };
    Some(Box::new(TraceContext {
        trace_id,
        parent_id: parent.map(|parent| parent.span_id.clone()),
        span_id: tracing.map(|_| new_span_id()),
        is_sampled,
        state: parent.and_then(|parent| parent.state.clone()),
        resumes: None,
    }))
}

pub(super) fn new_span_id() -> String {
    format!("{:016x}", random_number().max(1))
}

/// The id of a tool call's span. The agent can work it out too, before the span has been made.
pub(super) fn span_id_of_call(run_span_id: &str, call_id: &str) -> String {
    let seed = u64::from_str_radix(run_span_id, 16).unwrap_or(0);
    format!("{:016x}", xxh3_64_with_seed(call_id.as_bytes(), seed).max(1))
}

/// Each half of a UUID has a few fixed bits, in different places.
fn random_number() -> u64 {
    let (high, low) = Uuid::new_v4().as_u64_pair();
    high ^ low
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    const SPAN: &str = "00f067aa0ba902b7";

    fn parent(flags: &str) -> TraceParent {
        TraceParent::parse(&format!("00-{TRACE}-{SPAN}-{flags}"), None).unwrap()
    }

    #[test]
    fn a_malformed_parent_is_ignored_and_a_later_version_is_read() {
        let zeros = |count| "0".repeat(count);
        for malformed in [
            String::new(),
            format!("00-{TRACE}-{SPAN}"),
            format!("00-{TRACE}-{SPAN}-01-more"),
            format!("ff-{TRACE}-{SPAN}-01"),
            format!("00-{}-{SPAN}-01", TRACE.to_uppercase()),
            format!("00-{}-{SPAN}-01", zeros(32)),
            format!("00-{TRACE}-{}-01", zeros(16)),
            format!("00-{TRACE}-{SPAN}-+1"),
        ] {
            assert_eq!(TraceParent::parse(&malformed, None), None, "{malformed}");
        }
        assert_eq!(
            TraceParent::parse(&format!("01-{TRACE}-{SPAN}-03-more"), Some("é")),
            Some(parent("01"))
        );
    }

    #[test]
    fn only_a_trusted_parent_decides_on_sampling() {
        let samples = |ratio, follows_parent, parent: TraceParent| {
            Sampler { ratio, follows_parent }.samples(TRACE, Some(&parent))
        };
        assert!(samples(0.0, true, parent("01")) && !samples(1.0, true, parent("00")));
        assert!(!samples(0.0, true, parent("01").untrusted()));
        assert!(samples(1.0, true, parent("00").untrusted()));
        // The trace's id ends with 0.64 of the largest number.
        assert!(samples(0.7, false, parent("00")) && !samples(0.6, false, parent("01")));
    }
}
