//! One response's body, as far as its readers still need it. Readers may be on other threads than
//! the writer, and each goes at its own pace.
//!
//! Invariant: a reader gets every byte from the first on, in order, and then the end. Or else it is
//! told that the response is broken.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use policy::headers::Headers;

use crate::action::Time;

/// A reader takes at most this much at a time, since what it has taken is no longer counted.
const MAX_PIECE_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub(super) struct Broadcast(Arc<Mutex<Buffer>>);

/// Positions count bytes from the start of the body.
#[derive(Default)]
pub(super) struct Buffer {
    pub bytes: VecDeque<u8>,
    /// The position of the first of `bytes`.
    pub start: u64,
    /// Readers may go as far as this position.
    pub readable: u64,
    /// What a reader gets once it has come that far.
    pub ending: Option<Ending>,
    /// Only the first client gets them, as a replay has none.
    pub trailers: Headers,
    /// While this is set, nothing is dropped from `bytes`.
    pub is_joinable: bool,
    pub cursors: BTreeMap<u64, Cursor>,
    readers_so_far: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Whole,
    Broken,
}

#[derive(Default)]
pub(super) struct Cursor {
    pub position: u64,
    pub waker: Option<Waker>,
    /// Since when the reader has had something to read, and has not read it.
    pub stalled_since: Option<Time>,
}

/// One client's view of a response's body.
pub struct Reader(Subscription);

/// Lets the engine see whether a [`Reader`] still has something to read.
#[derive(Clone)]
pub(super) struct Subscription {
    broadcast: Broadcast,
    reader: u64,
}

/// What a reader gets next.
pub enum Piece {
    Data(Bytes),
    Trailers(Headers),
    End,
    /// The response broke off, or this reader fell too far behind. The host must break off its
    /// client's response too, so that it cannot pass for a whole one.
    Broken,
}

const FIRST_READER: u64 = 0;

impl Broadcast {
    pub fn new() -> (Self, Reader) {
        let broadcast = Self::default();
        let reader = broadcast.add_reader(&mut broadcast.lock());
        (broadcast, reader)
    }

    pub fn lock(&self) -> MutexGuard<'_, Buffer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// A further reader, unless the start of the body may be gone.
    pub fn join(&self) -> Option<Reader> {
        let mut buffer = self.lock();
        if buffer.is_joinable { Some(self.add_reader(&mut buffer)) } else { None }
    }

    fn add_reader(&self, buffer: &mut Buffer) -> Reader {
        let reader = buffer.readers_so_far;
        buffer.readers_so_far += 1;
        buffer.cursors.insert(reader, Cursor::default());
        Reader(Subscription { broadcast: self.clone(), reader })
    }
}

impl Buffer {
    /// The position after the last byte that has been written.
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub fn wake_readers(&mut self) {
        for cursor in self.cursors.values_mut() {
            cursor.wake();
        }
    }

    /// Frees the bytes that every reader has passed.
    pub fn trim(&mut self) {
        if self.is_joinable {
            return;
        }
        let positions = self.cursors.values().map(|cursor| cursor.position);
        let needed_from = positions.min().unwrap_or(self.end());
        self.bytes.drain(..(needed_from - self.start) as usize);
        self.start = needed_from;
        if self.bytes.capacity() > 4 * self.bytes.len().max(MAX_PIECE_BYTES) {
            self.bytes.shrink_to(2 * self.bytes.len());
        }
    }

    /// Copies out the next bytes after `position`.
    fn copy_from(&self, position: u64) -> Bytes {
        let offset = (position - self.start) as usize;
        let (front, back) = self.bytes.as_slices();
        let rest = match offset.checked_sub(front.len()) {
            Some(offset) => back.get(offset..),
            None => front.get(offset..),
        };
        let rest = rest.unwrap_or_default();
        let size = (self.readable - position).min(MAX_PIECE_BYTES as u64) as usize;
        Bytes::copy_from_slice(rest.get(..size).unwrap_or(rest))
    }
}

impl Cursor {
    pub fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Reader {
    pub fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Piece> {
        let Subscription { broadcast, reader } = &self.0;
        let buffer = &mut *broadcast.lock();
        let Some(&Cursor { position, .. }) = buffer.cursors.get(reader) else {
            return Poll::Ready(Piece::Broken);
        };
        if position < buffer.readable {
            let data = buffer.copy_from(position);
            let position = position + data.len() as u64;
            buffer.cursors.insert(*reader, Cursor { position, ..Cursor::default() });
            return Poll::Ready(Piece::Data(data));
        }
        match buffer.ending {
            Some(Ending::Whole) if *reader == FIRST_READER && !buffer.trailers.0.is_empty() => {
                Poll::Ready(Piece::Trailers(std::mem::take(&mut buffer.trailers)))
            }
            Some(Ending::Whole) => Poll::Ready(Piece::End),
            Some(Ending::Broken) => Poll::Ready(Piece::Broken),
            None => {
                let waker = Some(context.waker().clone());
                buffer.cursors.insert(*reader, Cursor { position, waker, stalled_since: None });
                Poll::Pending
            }
        }
    }

    pub(super) fn subscription(&self) -> Subscription {
        self.0.clone()
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.broadcast.lock().cursors.remove(&self.0.reader);
    }
}

impl Subscription {
    pub fn is_over(&self) -> bool {
        let buffer = self.broadcast.lock();
        match buffer.cursors.get(&self.reader) {
            Some(cursor) => buffer.ending.is_some() && cursor.position >= buffer.readable,
            None => true,
        }
    }
}
