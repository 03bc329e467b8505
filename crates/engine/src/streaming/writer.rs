//! The writing side of a [`Broadcast`]. It holds back the response's end, counts the buffer against
//! the worker's limits, and drops the readers that it has no room for.
//!
//! Invariant: writing never waits for a reader.

use std::collections::VecDeque;
use std::time::Duration;

use ledger_protocol::Response;
use policy::headers::Headers;

use super::broadcast::{Broadcast, Buffer, Ending, Reader};
use super::live::{LiveResponse, LiveResponses, Offer};
use crate::ResponseEnd;
use crate::action::Time;
use crate::budget::{Account, Charge};
use crate::claim::LeaseEnd;
use crate::coalesce::ReplayKey;

/// A buffer may always hold this much beside its latest chunk, so that a reader who keeps up is not
/// dropped for the sake of other requests' memory.
const GUARANTEED_BYTES: usize = 128 << 10;

pub(super) struct Writer {
    broadcast: Broadcast,
    /// Absent for a body that was whole from the start, which its request has paid for.
    room: Option<Room>,
    offer: Option<Offer>,
    end: ResponseEnd,
    ending: Option<Ending>,
    is_end_released: bool,
}

struct Room {
    charge: Charge,
    limit: usize,
    latest_chunk: usize,
}

impl Writer {
    /// No reader may fall further behind than `limit` bytes.
    pub fn new(end: ResponseEnd, account: &Account, limit: usize) -> (Self, Reader) {
        Self::start(end, Some(Room { charge: account.empty_charge(), limit, latest_chunk: 0 }))
    }

    /// For a body that has arrived whole, and may be delivered.
    pub fn whole(body: &[u8], trailers: Headers) -> (Self, Reader) {
        let (mut writer, reader) = Self::start(ResponseEnd::REACHED, None);
        writer.write(body);
        writer.set_trailers(trailers);
        writer.end();
        writer.release_end();
        (writer, reader)
    }

    fn start(end: ResponseEnd, room: Option<Room>) -> (Self, Reader) {
        let (broadcast, reader) = Broadcast::new();
        (Self { broadcast, room, offer: None, end, ending: None, is_end_released: false }, reader)
    }

    /// Lets retries join. It must come before the first write.
    pub fn offer(
        &mut self,
        live: &LiveResponses,
        key: ReplayKey,
        head: Response,
        lease_end: LeaseEnd,
    ) {
        self.broadcast.lock().is_joinable = true;
        let response = LiveResponse { head, broadcast: self.broadcast.clone(), lease_end };
        self.offer = Some(live.offer(key, response));
    }

    pub fn withdraw_offer(&mut self) {
        if self.offer.take().is_some() {
            self.broadcast.lock().is_joinable = false;
        }
    }

    /// Returns how many readers were dropped to make room for the chunk.
    pub fn write(&mut self, chunk: &[u8]) -> usize {
        self.end = self.end.after_chunk(chunk.len());
        let mut buffer = self.broadcast.lock();
        buffer.bytes.extend(chunk);
        let dropped = self.room.as_mut().map_or(0, |room| {
            room.latest_chunk = chunk.len();
            room.fit(&mut buffer)
        });
        self.publish(&mut buffer);
        dropped
    }

    pub fn set_trailers(&mut self, trailers: Headers) {
        self.broadcast.lock().trailers = trailers;
    }

    pub fn end(&mut self) {
        self.ending.get_or_insert(Ending::Whole);
        self.publish(&mut self.broadcast.lock());
    }

    pub fn break_off(&mut self) {
        self.ending.get_or_insert(Ending::Broken);
        self.publish(&mut self.broadcast.lock());
    }

    /// Lets the readers have the end, now or when it comes.
    pub fn release_end(&mut self) {
        if !self.is_end_released {
            self.is_end_released = true;
            self.publish(&mut self.broadcast.lock());
        }
    }

    /// Whether the headers have announced more bytes than were written.
    pub fn is_short(&self) -> bool {
        self.end.remaining().is_some_and(|bytes| bytes > 0)
    }

    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// Whether the response has ended, and no reader needs any more of it.
    pub fn is_over(&self) -> bool {
        let buffer = self.broadcast.lock();
        buffer.ending.is_some() && buffer.cursors.values().all(|it| it.position >= buffer.readable)
    }

    /// Drops the readers that have read nothing for `timeout`, and returns how many there were.
    pub fn drop_stalled(&mut self, now: Time, timeout: Duration) -> usize {
        let buffer = &mut *self.broadcast.lock();
        let before = buffer.cursors.len();
        buffer.cursors.retain(|_, cursor| {
            cursor.position >= buffer.readable
                || now < *cursor.stalled_since.get_or_insert(now) + timeout
        });
        let stalled = before - buffer.cursors.len();
        buffer.trim();
        stalled + self.room.as_mut().map_or(0, |room| room.fit(buffer))
    }

    /// Shows the readers all that they may see.
    fn publish(&self, buffer: &mut Buffer) {
        let may_show_the_end = self.is_end_released && self.ending != Some(Ending::Broken);
        if may_show_the_end || !self.end.is_reached() {
            buffer.readable = buffer.end();
        }
        if self.is_end_released {
            buffer.ending = self.ending;
        }
        buffer.wake_readers();
    }
}

impl Drop for Writer {
    /// No reader is left waiting for a writer that has gone, and none keeps bytes that are no longer
    /// counted.
    fn drop(&mut self) {
        let buffer = &mut *self.broadcast.lock();
        buffer.ending.get_or_insert(Ending::Broken);
        buffer.is_joinable = false;
        buffer.wake_readers();
        buffer.cursors.retain(|_, cursor| cursor.position >= buffer.readable);
        buffer.bytes = VecDeque::new();
    }
}

impl Room {
    /// Shrinks the buffer until it is paid for. Later joiners give way first, and then the readers
    /// that are furthest behind. Returns how many of those were dropped.
    fn fit(&mut self, buffer: &mut Buffer) -> usize {
        let readers = buffer.cursors.len();
        loop {
            buffer.trim();
            let size = buffer.bytes.len();
            let is_paid_for = size <= self.limit && self.charge.resize_backlog(size);
            if is_paid_for || size <= GUARANTEED_BYTES + self.latest_chunk {
                return readers - buffer.cursors.len();
            }
            if buffer.is_joinable {
                buffer.is_joinable = false;
                continue;
            }
            let start = buffer.start;
            for (_, mut last) in buffer.cursors.extract_if(.., |_, cursor| cursor.position == start)
            {
                last.wake();
            }
        }
    }
}
