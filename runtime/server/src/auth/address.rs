//! Where a request comes from, and counting what each address does.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use parking_lot::Mutex;

use crate::error::ApiError;

const MINUTE: Duration = Duration::from_secs(60);
/// Addresses counted apart within one minute. Any more share one count.
const MAX_ADDRESSES: usize = 200_000;

/// The nearest hop that is not a trusted proxy. Whatever lies beyond it, the client could have written.
pub(super) fn client(peer: IpAddr, forwarded_for: Vec<&str>, proxies: &[IpNet]) -> IpAddr {
    let parse = |hop: &str| {
        hop.trim().parse().or_else(|_| hop.trim().parse().map(|hop: SocketAddr| hop.ip())).ok()
    };
    let mut hops =
        forwarded_for.into_iter().flat_map(|list| list.split(',')).rev().map_while(parse);
    let mut client = peer.to_canonical();
    while proxies.iter().any(|proxy| proxy.contains(&client))
        && let Some(hop) = hops.next()
    {
        client = hop.to_canonical();
    }
    match client {
        // One subscriber has a whole /64.
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// Counts per address, all forgotten each minute.
pub(super) struct MinuteCounter {
    limit: u32,
    what: &'static str,
    minute: Mutex<(Instant, HashMap<Option<IpAddr>, u32>)>,
}

impl MinuteCounter {
    pub fn new(limit: u32, what: &'static str) -> Self {
        Self { limit, what, minute: Mutex::new((Instant::now(), HashMap::new())) }
    }

    /// Fails if the address has used up its minute.
    pub fn check(&self, address: Option<IpAddr>, now: Instant) -> Result<(), ApiError> {
        self.add(address, now, 0)
    }

    /// As [`Self::check`], and counts one more.
    pub fn count(&self, address: Option<IpAddr>, now: Instant) -> Result<(), ApiError> {
        self.add(address, now, 1)
    }

    fn add(&self, address: Option<IpAddr>, now: Instant, more: u32) -> Result<(), ApiError> {
        let (began, counts) = &mut *self.minute.lock();
        if now.saturating_duration_since(*began) >= MINUTE {
            (*began, *counts) = (now, HashMap::new());
        }
        let key = address.filter(|_| counts.len() < MAX_ADDRESSES || counts.contains_key(&address));
        let count = counts.entry(key).or_default();
        if *count >= self.limit {
            let message = format!(
                "this address has reached the limit of {} {} a minute",
                self.limit, self.what
            );
            return Err(ApiError::rate_limited(
                message,
                MINUTE - now.saturating_duration_since(*began),
            ));
        }
        *count += more;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forwarded_addresses_count_only_as_far_as_proxies_are_trusted() {
        let proxies = ["127.0.0.0/30".parse().unwrap()];
        let from =
            |peer: &str, header| client(peer.parse().unwrap(), vec![header], &proxies).to_string();
        assert_eq!(from("127.0.0.9", "127.0.0.50"), "127.0.0.9");
        assert_eq!(from("127.0.0.1", "127.0.0.60, 127.0.0.50:443, 127.0.0.2"), "127.0.0.50");
        assert_eq!(from("::ffff:127.0.0.1", "unknown"), "127.0.0.1");
    }

    #[test]
    fn a_count_is_forgotten_after_a_minute() {
        let (counter, now, address) =
            (MinuteCounter::new(1, "tries"), Instant::now(), "127.0.0.1".parse().ok());
        let tries = [now, now, now + MINUTE].map(|at| counter.count(address, at).is_ok());
        assert_eq!(tries, [true, false, true]);
    }
}
