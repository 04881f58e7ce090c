//! How each kind of server frames its events.

use serde::Deserialize;

/// How a server takes events and gives them out.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Dialect {
    Runbus,
    /// The server answers a posted input with frames that have no ids.
    AgUi,
    /// The server sends arrays of events, between control frames of its own.
    DurableStreams,
    /// The server takes one event in each request, and gives each frame an id of its own.
    Nchan,
}

/// Finds the events in a stream whose frames cannot be foretold, and passes them on with a comma
/// after each. It copies nothing, so that a peer's viewer costs the load no more than the hub's.
pub struct Unwrapper {
    /// What begins a line of events.
    opener: &'static [u8],
    /// The byte that ends a line's events. No scripted event contains it.
    closer: u8,
    position: Position,
}

#[derive(Clone, Copy)]
enum Position {
    /// The line has matched this many bytes of the opener.
    Opener(usize),
    Events,
    Ignored,
}

impl Unwrapper {
    /// Returns `None` for a dialect whose stream is known byte for byte.
    pub fn of(dialect: Dialect) -> Option<Self> {
        let (opener, closer) = match dialect {
            Dialect::Runbus | Dialect::AgUi => return None,
            Dialect::DurableStreams => (b"data:[", b']'),
            Dialect::Nchan => (b"data: ", b'\n'),
        };
        Some(Self { opener, closer, position: Position::Opener(0) })
    }

    pub fn feed<E>(
        &mut self,
        mut bytes: &[u8],
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(&first) = bytes.first() {
            let used;
            (used, self.position) = match self.position {
                Position::Opener(at) if first != self.opener[at] => (0, Position::Ignored),
                Position::Opener(at) if at + 1 == self.opener.len() => (1, Position::Events),
                Position::Opener(at) => (1, Position::Opener(at + 1)),
                Position::Ignored => match memchr::memchr(b'\n', bytes) {
                    Some(end) => (end + 1, Position::Opener(0)),
                    None => break,
                },
                Position::Events => {
                    let Some(end) = memchr::memchr(self.closer, bytes) else { return take(bytes) };
                    take(&bytes[..end])?;
                    take(b",")?;
                    (end, Position::Ignored)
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
                let mut unwrapper = Unwrapper::of(dialect).unwrap();
                let mut found = Vec::new();
                for bytes in stream.as_bytes().chunks(size) {
                    let take = |events: &[u8]| std::io::Write::write_all(&mut found, events);
                    unwrapper.feed(bytes, take).unwrap();
                }
                assert_eq!(found, b"1,22,3,", "{dialect:?} in pieces of {size}");
            }
        }
    }
}
