//! The stages that need no I/O. A round is one pass over the script.

use std::hint::black_box;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput};
use runbus::Event;
use runbus::protocol::protobuf::{Decoder, Encoder};
use runbus::protocol::{Conversation, EventView, Limits, Transcript, Verifier, sse};
use serde_json::Value;

use crate::script;

/// What one read of a socket might bring.
const CHUNK_BYTES: usize = 16 << 10;

pub fn parse(criterion: &mut Criterion) {
    let (mut group, events) = group(criterion, "parse");
    let mut stream = Vec::new();
    for event in &events {
        sse::write_frame(&mut stream, None, event);
    }

    group.bench_function("sse", |bencher| {
        bencher.iter(|| {
            let mut decoder = sse::Decoder::new(Limits::default().max_event_bytes);
            let mut read = Vec::new();
            for chunk in stream.chunks(CHUNK_BYTES) {
                decoder.push(chunk, &mut read).expect("no event is too long");
            }
            assert!(read.iter().map(|data| &data.text).eq(&events));
        });
    });
    group.bench_function("view", |bencher| {
        bencher.iter(|| {
            for event in &events {
                assert!(black_box(EventView::parse(event)).is_ok_and(|view| view.kind().is_some()));
            }
        });
    });
    group.bench_function("typed", |bencher| {
        bencher.iter(|| {
            let typed = events.iter().map(|event| serde_json::from_str(event).expect("an event"));
            let is_token = |event: &Event| matches!(event, Event::TextMessageContent(_));
            assert_eq!(typed.map(black_box).filter(is_token).count(), script::TOKENS);
        });
    });
}

pub fn verify(criterion: &mut Criterion) {
    let (mut group, events) = group(criterion, "verify");
    let views = script::views(&events);
    let limits = Limits::default();

    group.bench_function("fields", |bencher| {
        bencher.iter(|| assert_eq!(views.iter().try_for_each(|view| view.check(&limits)), Ok(())));
    });
    group.bench_function("order", |bencher| {
        bencher.iter(|| {
            let mut verifier = Verifier::default();
            for view in &views {
                verifier.accept(view).expect("the script is valid");
            }
            assert!(verifier.is_complete());
        });
    });
}

pub fn reduce(criterion: &mut Criterion) {
    let (mut group, events) = group(criterion, "reduce");
    let views = script::views(&events);

    group.bench_function("thread", |bencher| {
        bencher.iter(|| {
            let mut conversation = Conversation::new(Transcript::default(), Limits::default());
            for view in &views {
                conversation.apply(view).expect("all of it applies");
            }
            script::check(&conversation);
        });
    });
}

pub fn protobuf(criterion: &mut Criterion) {
    let (mut group, events) = group(criterion, "protobuf");
    let views = script::views(&events);
    let frames = encode(&views);
    let decoded = decode(&frames);
    // The members may come back in another order.
    let tree = |event: &String| serde_json::from_str::<Value>(event).expect("an event is JSON");
    assert!(decoded.iter().map(tree).eq(events.iter().map(tree)));

    group.bench_function("encode", |bencher| bencher.iter(|| assert!(encode(&views) == frames)));
    group.bench_function("decode", |bencher| bencher.iter(|| assert!(decode(&frames) == decoded)));
}

fn encode(views: &[EventView<'_>]) -> Vec<u8> {
    let mut encoder = Encoder::default();
    let mut frames = Vec::new();
    for view in views {
        encoder.write_frame(view, &mut frames);
    }
    frames
}

fn decode(frames: &[u8]) -> Vec<String> {
    let mut decoder = Decoder::new(Limits::default().max_event_bytes);
    let mut events = Vec::new();
    for chunk in frames.chunks(CHUNK_BYTES) {
        decoder.push(chunk, &mut events).expect("the frames are sound");
    }
    events
}

/// A group that reports events a second, and the script's events.
fn group<'c>(
    criterion: &'c mut Criterion,
    name: &str,
) -> (BenchmarkGroup<'c, WallTime>, Vec<String>) {
    let mut group = criterion.benchmark_group(name);
    let events = script::events();
    group.throughput(Throughput::Elements(events.len() as u64));
    (group, events)
}
