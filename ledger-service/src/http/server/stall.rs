//! Ends a connection whose request head does not arrive, and leaves an idle one alone: closing that
//! would race with the proxy's next call on it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// Counts the calls of one connection.
#[derive(Default)]
pub struct Calls {
    begun: AtomicU64,
    ended: AtomicU64,
}

pub struct Call(Arc<Calls>);

impl Calls {
    /// Whether every call has ended, so that what is read next belongs to a request's head.
    pub fn are_over(&self) -> bool {
        self.ended.load(Relaxed) == self.begun.load(Relaxed)
    }

    pub fn begin(self: &Arc<Self>) -> Call {
        self.begun.fetch_add(1, Relaxed);
        Call(Arc::clone(self))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}

pub struct Watched<S> {
    stream: S,
    calls: Arc<Calls>,
    /// The first bytes, which show whether this is HTTP/2, where pings take the place of this deadline.
    opening: Vec<u8>,
    /// The deadline holds until more calls than this have begun.
    armed_at: u64,
    deadline: Pin<Box<Sleep>>,
    timeout: Duration,
}

impl<S> Watched<S> {
    pub fn new(stream: S, timeout: Duration) -> Self {
        let deadline = Box::pin(sleep(timeout));
        Self { stream, calls: Arc::default(), opening: Vec::new(), armed_at: 0, deadline, timeout }
    }

    pub fn calls(&self) -> Arc<Calls> {
        Arc::clone(&self.calls)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, before) = (self.get_mut(), buffer.filled().len());
        let read = Pin::new(&mut this.stream).poll_read(context, buffer);
        if this.opening == HTTP2_PREFACE {
            return read;
        }
        let begun = this.calls.begun.load(Relaxed);
        if read.is_ready() {
            let wanted = HTTP2_PREFACE.len() - this.opening.len();
            this.opening.extend(buffer.filled()[before..].iter().take(wanted));
            if this.armed_at < begun && this.calls.are_over() {
                this.armed_at = begun;
                this.deadline.as_mut().reset(Instant::now() + this.timeout);
            }
        } else if this.armed_at == begun {
            ready!(this.deadline.as_mut().poll(context));
            return Poll::Ready(Err(io::Error::new(
                io::ErrorKind::TimedOut,
                "no whole request head",
            )));
        }
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
