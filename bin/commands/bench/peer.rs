//! Other servers, which `benches/race` puts under the same load as the hub.

use std::path::Path;

use anyhow::Context;
use serde::Deserialize;

use super::workloads::Workload;

/// How a server takes events and gives them out.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Dialect {
    Runbus,
    /// Frames with no ids, in answer to a posted input.
    AgUi,
    /// Arrays of events, between frames of its own.
    DurableStreams,
    /// One event a request, in a frame with an id of its own.
    Nchan,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    pub name: String,
    /// What it promises for an event, which its figures have to be read with.
    pub guarantee: String,
    pub dialect: Dialect,
    /// It runs in a new directory, as one process, and listens on loopback at the port `$PORT`.
    pub command: Vec<String>,
    pub workloads: Vec<Workload>,
}

/// Reads a JSON array of peers.
pub fn read(file: &Path) -> anyhow::Result<Vec<Peer>> {
    let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(file)?)?);
    read().with_context(|| format!("cannot read the peers in {}", file.display()))
}

/// Finds the events in a stream whose frames cannot be foretold, and passes them on with a comma
/// after each. It copies nothing, so that a peer's viewer costs the load no more than the hub's.
pub struct Unwrapper {
    /// What begins a line of events.
    opener: &'static [u8],
    /// What ends them. No scripted event holds it.
    closer: u8,
    place: Place,
}

#[derive(Clone, Copy)]
enum Place {
    /// This much of the line has been the opener.
    Opener(usize),
    Events,
    Ignored,
}

impl Unwrapper {
    /// `None` if the dialect's stream is known byte for byte.
    pub fn of(dialect: Dialect) -> Option<Self> {
        let (opener, closer) = match dialect {
            Dialect::Runbus | Dialect::AgUi => return None,
            Dialect::DurableStreams => (b"data:[", b']'),
            Dialect::Nchan => (b"data: ", b'\n'),
        };
        Some(Self { opener, closer, place: Place::Opener(0) })
    }

    pub fn feed<E>(
        &mut self,
        mut bytes: &[u8],
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(&first) = bytes.first() {
            let used;
            (used, self.place) = match self.place {
                Place::Opener(at) if first != self.opener[at] => (0, Place::Ignored),
                Place::Opener(at) if at + 1 == self.opener.len() => (1, Place::Events),
                Place::Opener(at) => (1, Place::Opener(at + 1)),
                Place::Ignored => match memchr::memchr(b'\n', bytes) {
                    Some(end) => (end + 1, Place::Opener(0)),
                    None => break,
                },
                Place::Events => {
                    let Some(end) = memchr::memchr(self.closer, bytes) else { return take(bytes) };
                    take(&bytes[..end])?;
                    take(b",")?;
                    (end, Place::Ignored)
                }
            };
            bytes = &bytes[used..];
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_events_are_found_wherever_the_stream_is_cut() {
        let control = "event: control\ndata:{\"upToDate\":true}\n\n";
        let arrays = format!("event: data\ndata:[1,22]\n\n{control}event: data\ndata:[3]\n\n");
        let singles = ": hi\n\nid: 7:0\ndata: 1\n\nid: 7:1\ndata: 22\n\nid: 8:0\ndata: 3\n\n";
        for (dialect, stream) in [(Dialect::DurableStreams, &*arrays), (Dialect::Nchan, singles)] {
            for size in 1..=stream.len() {
                let (mut unwrapper, mut found) = (Unwrapper::of(dialect).unwrap(), Vec::new());
                for bytes in stream.as_bytes().chunks(size) {
                    let take = |events: &[u8]| std::io::Write::write_all(&mut found, events);
                    unwrapper.feed(bytes, take).unwrap();
                }
                assert_eq!(found, b"1,22,3,", "{dialect:?} in pieces of {size}");
            }
        }
    }
}
