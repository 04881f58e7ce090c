//! The form in which the batches of a closed run are kept.
//!
//! A model's answer is committed word by word, and each word's row weighs thirty times as much as
//! the word. A segment holds many such batches as deflated JSON, without the text that the thread's
//! messages have. It gives back the same batches, byte for byte and with their times.

use std::io::Write;

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use jiff::Timestamp;
use runbus_protocol::ThreadRows;
use runbus_protocol::pieces::JoinedDeltas;
use runbus_protocol::sse::{Frames, write_frame};
use serde::{Deserialize, Serialize};

use crate::error::StoreError;
use crate::write::{Batch, Segment};

#[derive(Serialize, Deserialize)]
struct Content {
    /// The sequence number before that of the first event.
    after: u64,
    /// For each batch, how many events it has, and how many milliseconds after the one before it
    /// came. The first counts from the Unix epoch.
    counts: Vec<usize>,
    waits: Vec<i64>,
    events: JoinedDeltas,
}

impl Segment {
    /// The segment of `batches`, which follow the sequence number `after` in a run of `thread`.
    pub(crate) fn of(
        batches: &[Batch],
        after: u64,
        thread: &impl ThreadRows<Error = StoreError>,
    ) -> Result<Self, StoreError> {
        let frames = batches.iter().flat_map(|batch| batch.frames.iter());
        let mut events = JoinedDeltas::of(frames.map(|frame| frame.json));
        events.refer_to_pieces(thread.key(), |ids| thread.pieces(ids))?;
        let mut content = Content { after, counts: Vec::new(), waits: Vec::new(), events };
        let mut last_seq = after;
        let mut time = 0;
        for batch in batches {
            content.counts.push(batch.frames.iter().count());
            content.waits.push(batch.at.as_millisecond() - time);
            time = batch.at.as_millisecond();
            last_seq = batch.last_seq;
        }
        let json = serde_json::to_vec(&content).map_err(StoreError::new)?;
        let mut deflater = ZlibEncoder::new(Vec::new(), Compression::default());
        deflater.write_all(&json).map_err(StoreError::new)?;
        Ok(Self { last_seq, data: deflater.finish().map_err(StoreError::new)? })
    }

    /// The batches that this was made of.
    pub(crate) fn batches(
        &self,
        thread: &impl ThreadRows<Error = StoreError>,
    ) -> Result<Vec<Batch>, StoreError> {
        let json = std::io::read_to_string(ZlibDecoder::new(&self.data[..]));
        let Content { after, counts, waits, events } =
            serde_json::from_str(&json.map_err(StoreError::new)?).map_err(StoreError::new)?;
        let mut events = events.events(|ids| thread.pieces(ids))?.into_iter();
        let mut seq = after;
        let mut time = 0;
        let batch = |(count, wait)| {
            let mut frames = Vec::new();
            for event in events.by_ref().take(count) {
                seq += 1;
                write_frame(&mut frames, Some(seq), &event);
            }
            time += wait;
            let at = Timestamp::from_millisecond(time).map_err(StoreError::new)?;
            Ok(Batch::new(Frames::from_written(frames), seq, at))
        };
        counts.into_iter().zip(waits).map(batch).collect()
    }
}
