//! A client that reads a response piece by piece. It may be slow, hang up or vanish before any piece.
//! Once it has found nothing to read, only the engine's waker makes it look again.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use engine::{Piece, Reader};

use crate::fault::Fault;
use crate::history::{Message, Reading, RequestId};
use crate::world::World;

/// The readers that have been woken, and have yet to be given their turn.
pub type Alarms = Arc<Mutex<Vec<RequestId>>>;

struct Alarm(RequestId, Alarms);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.1.lock().expect("a panic ends the run").push(self.0);
    }
}

impl World {
    pub(super) fn start_reading(&mut self, id: RequestId, head: Message, reader: Reader) {
        self.streams[id].exchange.reader = Some(reader);
        let reading = Reading { began_at: self.now, got: head, is_broken: false };
        self.history.requests[id].reading = Some(reading);
        self.read_later(id);
    }

    pub(super) fn wake_readers(&mut self) {
        let woken = std::mem::take(&mut *self.alarms.lock().expect("a panic ends the run"));
        for id in woken {
            self.read_later(id);
        }
    }

    fn read_later(&mut self, id: RequestId) {
        let delay = if self.strikes(Fault::SlowReader) { self.dice.span(2000) } else { 0 };
        self.on(self.history.requests[id].worker, delay, move |world| world.read(id));
    }

    fn read(&mut self, id: RequestId) {
        if self.streams[id].closed {
            return;
        }
        if self.strikes(Fault::ReaderHangsUp) {
            return self.close(id);
        }
        let mut reader = self.streams[id].exchange.reader.take().expect("a response has begun");
        if self.strikes(Fault::ReaderVanishes) {
            self.close(id);
            self.streams[id].exchange.reader = Some(reader);
            return;
        }
        let reading = self.history.requests[id].reading.as_mut().expect("a response has begun");
        let got = &mut reading.got;
        // A client that can tell that it has all does not wait for the end.
        let piece =
            if got.status == 204 || got.headers.number("content-length") == Some(got.body.len()) {
                Poll::Ready(Piece::End)
            } else {
                let waker = Waker::from(Arc::new(Alarm(id, Arc::clone(&self.alarms))));
                reader.poll_piece(&mut Context::from_waker(&waker))
            };
        self.streams[id].exchange.reader = Some(reader);
        match piece {
            Poll::Pending => {}
            Poll::Ready(Piece::Data(data)) => {
                got.body = [&got.body[..], &data].concat().into();
                self.read_later(id);
            }
            Poll::Ready(Piece::Trailers(_) | Piece::End) => {
                let whole = got.clone();
                self.finish(id, whole);
            }
            Poll::Ready(Piece::Broken) => {
                reading.is_broken = true;
                self.close(id);
            }
        }
    }
}
