//! Reading a saved stream, and listing what is wrong with it.

use bytes::Bytes;
use runbus_protocol::{Capture, CaptureError, Review};

const STARTED: &str = r#"{"type":"RUN_STARTED","threadId":"t","runId":"r"}"#;
const ORPHAN: &str = r#"{"type":"TEXT_MESSAGE_END","messageId":"m"}"#;
const FINISHED: &str = r#"{"type":"RUN_FINISHED","threadId":"t","runId":"r"}"#;

fn parse(bytes: impl Into<Bytes>) -> Result<Capture, CaptureError> {
    Capture::parse(&bytes.into())
}

fn codes(review: &Review) -> Vec<&str> {
    review.problems.iter().map(|problem| problem.code).collect()
}

#[test]
fn a_problem_names_its_line_and_the_repair_keeps_the_format() {
    for (saved, line, repaired) in [
        (
            format!("data: {STARTED}\n\ndata: {ORPHAN}\n\ndata: {FINISHED}\n\n"),
            3,
            format!("data: {STARTED}\n\ndata: {FINISHED}\n\n"),
        ),
        (format!("{STARTED}\r\n{ORPHAN}\r\n{FINISHED}"), 2, format!("{STARTED}\n{FINISHED}\n")),
        (
            format!("{{\"events\": [\n{STARTED},\n\n{ORPHAN}, {FINISHED}]}}"),
            4,
            format!("[\n{STARTED},\n{FINISHED}\n]\n"),
        ),
    ] {
        let capture = parse(saved.clone()).unwrap();
        let review = Review::of_file(&capture, None);
        assert_eq!(codes(&review), ["not_open"], "{saved}");
        assert_eq!(review.problems[0].line, Some(line), "{saved}");
        assert_eq!(capture.write_in_same_format(&review.repaired), repaired);
    }
}

#[test]
fn only_the_last_character_may_be_broken() {
    assert_eq!(parse([STARTED.as_bytes(), b"\n\xf0\x9f"].concat()).unwrap().item_count(), 1);
    let broken = parse([STARTED.as_bytes(), b"\n\xf0\x9f\n"].concat());
    assert!(matches!(broken, Err(CaptureError::NotUtf8(2))), "{broken:?}");
}

#[test]
fn a_response_must_be_sse_with_plain_line_ends_though_a_file_need_not() {
    for (body, code) in [
        (format!("{STARTED}\n{FINISHED}"), "not_sse"),
        (format!("data: {STARTED}\r\n\r\ndata: {FINISHED}\r\n\r\n"), "line_ends"),
    ] {
        let capture = parse(body).unwrap();
        assert!(Review::of_file(&capture, None).problems.is_empty());
        assert_eq!(codes(&Review::of_response(&capture, None, None)), [code]);
    }
}

#[test]
fn a_response_that_broke_off_is_reported_once_with_its_cause() {
    for body in [format!("data: {STARTED}\n\n"), format!("data: {STARTED}\n\ndata: {FINISHED}\n\n")]
    {
        let review = Review::of_response(&parse(body).unwrap(), None, Some("it was reset".into()));
        assert_eq!(codes(&review), ["truncated"]);
        assert_eq!(review.problems[0].message, "it was reset");
    }
}
