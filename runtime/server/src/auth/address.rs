//! Which address a request comes from, and the limits for each address.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use parking_lot::Mutex;

use crate::error::ApiError;

const MINUTE: Duration = Duration::from_secs(60);
/// This many addresses are counted separately in one minute. Any further ones share one count.
const MAX_ADDRESSES: usize = 200_000;

/// Finds the nearest hop that is not a trusted proxy. The client could have forged any hop beyond
/// it.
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
        // A provider gives each customer a whole /64, so that counts as one address.
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// Limits how often each address may do something in a minute.
///
/// It is not built on `governor`, since a login must be checked against the limit before it is
/// known whether the login counts, and `governor` counts every check.
pub(super) struct AddressLimit {
    limit: u32,
    /// What is counted, for the error message.
    what: &'static str,
    minute: Mutex<Minute>,
}

struct Minute {
    began: Instant,
    counts: HashMap<Option<IpAddr>, u32>,
}

impl AddressLimit {
    pub fn new(limit: u32, what: &'static str) -> Self {
        let minute = Minute { began: Instant::now(), counts: HashMap::new() };
        Self { limit, what, minute: Mutex::new(minute) }
    }

    /// Fails if the address has reached the limit.
    pub fn check(&self, address: Option<IpAddr>, now: Instant) -> Result<(), ApiError> {
        self.add(address, now, 0)
    }

    /// Fails if the address has reached the limit, and otherwise counts one more.
    pub fn count(&self, address: Option<IpAddr>, now: Instant) -> Result<(), ApiError> {
        self.add(address, now, 1)
    }

    fn add(&self, address: Option<IpAddr>, now: Instant, more: u32) -> Result<(), ApiError> {
        let Minute { began, counts } = &mut *self.minute.lock();
        if now.saturating_duration_since(*began) >= MINUTE {
            *began = now;
            *counts = HashMap::new();
        }
        let key = address.filter(|_| counts.len() < MAX_ADDRESSES || counts.contains_key(&address));
        let count = counts.entry(key).or_default();
        if *count >= self.limit {
            let Self { limit, what, .. } = self;
            return Err(ApiError::rate_limited(
                format!("this address has reached the limit of {limit} {what} a minute"),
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
        let limit = AddressLimit::new(1, "tries");
        let now = Instant::now();
        let address = "127.0.0.1".parse().ok();
        let tries = [now, now, now + MINUTE].map(|at| limit.count(address, at).is_ok());
        assert_eq!(tries, [true, false, true]);
    }
}
