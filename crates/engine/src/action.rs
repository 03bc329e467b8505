//! The engine's vocabulary: what a host tells it, and what it tells the host to do.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ledger_protocol::{Operation, RecordId};
use policy::headers::Headers;
use policy::key_header::Renaming;
use policy::reply::Reply;

use super::budget::Charge;
use super::streaming::Reader;
use crate::stats::Counter;

/// A moment on a monotonic clock, as the time since any fixed origin.
pub type Time = Duration;

/// One client request. An id is not used again while the engine remembers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub u32);

/// One HTTP call to the backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CallId {
    Backend(StreamId),
    Lookup(u64),
}

/// How a request came to the filter.
#[derive(Clone, Default)]
pub struct Arrival {
    /// No body follows.
    pub end: bool,
    pub attempt: Try,
    /// The same for all of the proxy's tries at one client request, unless there can be only one.
    pub request: Option<u64>,
    /// A reply stays in the filter's memory until the client reads it, so it needs room there.
    pub reply_waits: bool,
}

/// A request's place among the proxy's own tries at one client request.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Try {
    #[default]
    First,
    /// No earlier try is known to have won, but one may have passed unprotected, or may yet.
    Later,
    /// The try before it has won, or has had a replay.
    AfterARun,
}

/// What happens on one stream.
pub enum Event<'a> {
    RequestChunk(Vec<u8>),
    RequestEnd {
        trailers: Headers,
    },
    /// The proxy cannot hold the request, for this reason.
    Unheld(&'static str),
    /// The request's `Host` is one with which the proxy could not deliver a reply.
    HostUnusable,
    /// The headers of the response to a request that went on down the proxy's chain. A
    /// [streaming](crate::Engine::streaming) host shows the response to the filter's own call in
    /// this way too, unless it came in one piece.
    ResponseHead(Fate, &'a Headers),
    ResponseChunk(&'a [u8]),
    /// Its trailers, named as [`policy::reply::add_trailers`] does. The end follows.
    ResponseTrailers(&'a Headers),
    ResponseEnd,
    /// The proxy could not hold the end of the response, so the client has it.
    Escaped,
    /// The filter's own call to the backend is over. The fate is that of its response, if it has one.
    /// After [`Self::ResponseHead`], it means that the response has broken off.
    CallEnded(Fate, CallEnd),
    /// The client's stream has ended, and with it any request that the host had forwarded. The fate
    /// is that request's. The filter's own call goes on.
    Cancelled(Fate),
}

/// What the proxy knows of a request that it was told to forward.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The response is from the backend, or from something that may have done its work.
    Answered,
    /// It reached nothing that could act on it.
    NeverSent,
    /// It may have had its effect, and this is why no answer came.
    Lost(String),
}

/// What the engine needs of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interest {
    pub stage: Stage,
    /// Whether the proxy must hold back what the stage says, or only show it.
    pub holds: bool,
}

impl Interest {
    pub const NONE: Self = Self { stage: Stage::Over, holds: false };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Hold the request, and show its body. Unless it `may_forward`, the proxy need keep no copy.
    Reading {
        may_forward: bool,
    },
    /// Hold the request.
    Waiting,
    /// The request has gone on. Show the response.
    Sent,
    /// Show the response's body, and hold its end.
    Capturing,
    /// Hold the response's end.
    Storing,
    Over,
}

/// Actions on a stream that has ended are to be ignored.
pub enum Action {
    Stream(StreamId, StreamAction),
    /// Make this call, and report its end exactly once.
    Call(CallId, Box<Call>),
    /// Have the ledger run these, and pass its answer to `ledger_call_ended` exactly once.
    /// [`crate::LedgerHttp`] makes an HTTP call of them.
    Ledger {
        call: u64,
        operations: Vec<Operation>,
    },
    /// Call `flush` soon, from outside any stream.
    Wake,
}

pub enum StreamAction {
    /// From now on the engine needs this of the stream. It begins with [`Interest::NONE`].
    Interest(Interest),
    RemoveRequestHeader(String),
    SetRequestHeader(String, String),
    /// Put this on whatever response the client gets.
    SetResponseHeader(String, String),
    RemoveResponseHeader(String),
    /// Let the held request go on to the backend.
    Forward,
    /// Keep this for as long as the stream's reply waits. It comes only under [`Arrival::reply_waits`].
    KeepCharge(Rc<Charge>),
    Reply(Reply),
    /// Send this status and these headers, and then whatever the reader yields. Only a
    /// [streaming](crate::Engine::streaming) host gets it.
    Respond(Reply, Reader),
    /// Let the client have the held end of the response.
    Deliver,
    /// Make the request's disposition and record available to access logs.
    Log(Counter, Option<RecordId>),
}

impl StreamAction {
    /// The edits that carry out `renaming` on a request that the proxy itself forwards.
    pub(super) fn rename_key(renaming: Renaming) -> impl Iterator<Item = Self> {
        let added = renaming.added.map(|(name, value)| Self::SetRequestHeader(name, value));
        renaming.removed.into_iter().map(Self::RemoveRequestHeader).chain(added)
    }
}

#[derive(Clone)]
pub struct Call {
    pub cluster: String,
    pub headers: Headers,
    pub body: Bytes,
    pub trailers: Headers,
    pub timeout: Duration,
}

/// How a call ended.
pub enum CallEnd {
    /// A whole response, which may be the proxy's own.
    Response { headers: Headers, body: Bytes },
    /// Sent, or perhaps sent, and then reset.
    Reset,
    /// The proxy refused to start it, because it knows no such cluster.
    NotSent,
    /// Not started either: the cluster has no healthy host, or its circuit breaker is open.
    NoRoom,
    /// Not started either: the host could not connect, for this reason.
    Unreachable(String),
    /// It was not sent, because of this mistake in the proxy's configuration.
    Misconfigured(String),
}

/// Why a call to the ledger has no outcomes, with the cause for the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LedgerError {
    Failed(String),
    TimedOut(String),
    /// The ledger is alive, and turned this call away for its size or for other calls' sake.
    Busy(String),
}
