//! When a connection that owes an answer counts as silent.
//!
//! No time limit can tell silence from a large commit, a wait for a lock or a wait for a standby.
//! So once a connection has carried nothing for a second, the server is asked over a new one
//! whether it is working for it. While it says yes, the wait goes on.

use std::time::Duration;

use tokio::time::Instant;

pub(super) const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a connection may go with no sign of life. It is a quarter of a lease.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Silence {
    patience: Duration,
    last_sign: Instant,
    /// The checks since the last sign. One is not enough, since the answer may be on its way.
    doubts: u32,
}

impl Silence {
    pub fn new(patience: Duration, now: Instant) -> Self {
        Self { patience, last_sign: now, doubts: 0 }
    }

    /// Notes that the connection carried a byte at this time, or that the server was at work.
    pub fn note_sign(&mut self, at: Instant) {
        if at > self.last_sign {
            *self = Self::new(self.patience, at);
        }
    }

    pub fn next_check(&self) -> Instant {
        self.last_sign + CHECK_INTERVAL * (self.doubts + 1)
    }

    /// Notes a check that began at `asked` and found no sign. Says whether to give up.
    pub fn note_doubt(&mut self, asked: Instant) -> bool {
        self.doubts += u32::from(asked > self.last_sign);
        self.doubts >= 2 && CHECK_INTERVAL * self.doubts >= self.patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of checks after which `silence` gives up.
    fn checks_left(silence: &mut Silence) -> usize {
        (1..).find(|_| silence.note_doubt(silence.next_check())).unwrap()
    }

    #[test]
    fn patience_runs_out_only_with_no_sign_in_between() {
        let start = Instant::now();
        assert_eq!(checks_left(&mut Silence::new(PATIENCE * 4, start)), 8);

        let mut silence = Silence::new(PATIENCE, start);
        for _ in 0..100 {
            assert!(!silence.note_doubt(silence.next_check()));
            silence.note_sign(silence.next_check());
        }
        silence.note_sign(start);
        assert_eq!(checks_left(&mut silence), 2);
    }

    #[test]
    fn a_byte_that_comes_during_a_check_outweighs_it() {
        let mut silence = Silence::new(PATIENCE, Instant::now());
        silence.note_doubt(silence.next_check());
        let asked = silence.next_check();
        silence.note_sign(asked + Duration::from_millis(1));
        assert!(!silence.note_doubt(asked));
        assert_eq!(checks_left(&mut silence), 2);
    }
}
