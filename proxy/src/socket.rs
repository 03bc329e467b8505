//! A TCP connection, with the two departures from the usual that a proxy needs.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// How long a peer may leave bytes untaken, or the kernel's probes unanswered.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

pub struct Socket {
    stream: TcpStream,
    peer: Peer,
    /// A write has met the peer's reset.
    was_reset: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    /// Its connection is reset unless it is shut down in good order, also if this process is killed.
    /// A client that speaks HTTP/1.0 would take an ordinary close for the end of the response.
    Client,
    /// Once it has closed, writes to it are dropped and do not fail. It may have answered without
    /// reading the request's body, and hyper would give up before it has read that answer.
    Server,
}

impl Socket {
    pub fn new(stream: TcpStream, peer: Peer) -> io::Result<Self> {
        let options = SockRef::from(&stream);
        options.set_tcp_nodelay(true)?;
        options.set_tcp_keepalive(&KEEPALIVE)?;
        if peer == Peer::Client {
            options.set_linger(Some(Duration::ZERO))?;
        }
        let socket = Self { stream, peer, was_reset: false };
        socket.set_stall_timeout(STALL_TIMEOUT)?;
        Ok(socket)
    }

    /// Only Linux has this limit.
    pub fn set_stall_timeout(&self, timeout: Duration) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        SockRef::from(&self.stream).set_tcp_user_timeout(Some(timeout))?;
        Ok(())
    }
}

fn is_closed(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        std::task::ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        // The kernel reports a reset only once. An ordinary end in its place could complete a response.
        if self.was_reset && buffer.filled().len() == before {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match Pin::new(&mut self.stream).poll_write_vectored(context, slices) {
            Poll::Ready(Err(error)) if self.peer == Peer::Server && is_closed(&error) => {
                self.was_reset |= error.kind() == ErrorKind::ConnectionReset;
                Poll::Ready(Ok(slices.iter().map(|slice| slice.len()).sum()))
            }
            written => written,
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        SockRef::from(&self.stream).set_linger(None)?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
