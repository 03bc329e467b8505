//! Which server holds which keys: the one in the URL, the primary that the Sentinels name, or the
//! primaries of a cluster.

use crc::{CRC_16_XMODEM, Crc};
use redis::{FromRedisValue, Value};

use super::connections::failed;
use super::url::Address;
use crate::store::StoreError;

const SLOTS: u16 = 16384;
static SLOT_HASH: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

/// The first slot of each range and the primary that serves it, in slot order. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout(Vec<(u16, Address)>);

impl Layout {
    pub fn single(server: Address) -> Self {
        Self(vec![(0, server)])
    }

    /// For a slot that no node serves, this returns a neighbour, which answers with that error.
    pub fn server_of(&self, key: &[u8]) -> &Address {
        if let [(_, only)] = &self.0[..] {
            return only;
        }
        // A key has no braces, so the whole of it is hashed.
        let slot = SLOT_HASH.checksum(key) % SLOTS;
        &self.0[self.0.partition_point(|(first, _)| *first <= slot).saturating_sub(1)].1
    }

    pub fn has(&self, server: &Address) -> bool {
        self.0.iter().any(|(_, primary)| primary == server)
    }

    /// Returns each primary once, in order.
    pub fn servers(&self) -> Vec<&Address> {
        let mut servers: Vec<_> = self.0.iter().map(|(_, server)| server).collect();
        servers.sort();
        servers.dedup();
        servers
    }
}

/// Reads an answer to `CLUSTER SLOTS`.
pub fn cluster_layout(asked: &Address, ranges: Vec<Vec<Value>>) -> Result<Layout, StoreError> {
    let read = |range: &Vec<Value>| {
        let [Value::Int(first), _, Value::Array(primary), ..] = &range[..] else { return None };
        let [host, Value::Int(port), ..] = &primary[..] else { return None };
        let host = Option::<String>::from_redis_value_ref(host).ok()?.unwrap_or_default();
        Some(((*first).try_into().ok()?, asked.resolve(&host, (*port).try_into().ok()?)))
    };
    let ranges = ranges.iter().map(read).collect::<Option<Vec<_>>>();
    let mut ranges = ranges
        .filter(|ranges| !ranges.is_empty())
        .ok_or_else(|| failed(asked, "CLUSTER SLOTS names no primaries"))?;
    ranges.sort();
    Ok(Layout(ranges))
}
