//! HTTP/1.1 over lasting connections, for load and for servers that choose every byte they send.

use std::io::{self, BufReader, Write};
use std::net::TcpStream;

use crate::http1::{self, Head};
use crate::{Headers, Response};

/// Hands each connection to `handle` on a thread of its own, and returns the loopback port.
pub fn listen(handle: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    http1::listen(handle)
}

/// Answers each request with the bytes that `answer` gives, and then closes the connection if they
/// hold `connection: close`. A request counts once its headers are in, so its body may be cut short.
pub fn serve(answer: impl Fn(&Headers, Vec<u8>) -> Vec<u8> + Send + Sync + 'static) -> u16 {
    serve_paths(move |_, headers, body| answer(headers, body))
}

/// The same, for an `answer` that goes by the request's path too.
pub fn serve_paths(
    answer: impl Fn(&str, &Headers, Vec<u8>) -> Vec<u8> + Send + Sync + 'static,
) -> u16 {
    converse(move |path, headers, body, socket| {
        let bytes = answer(path, headers, body);
        let closes = Head::read(&mut &bytes[..]).map_or(true, |head| closes(&head.headers));
        socket.write_all(&bytes).is_ok() && !closes
    })
}

/// The same, for an `answer` that writes at its own pace, and returns whether the connection lasts.
pub fn converse(
    answer: impl Fn(&str, &Headers, Vec<u8>, &mut TcpStream) -> bool + Send + Sync + 'static,
) -> u16 {
    listen(move |socket| {
        let socket = &mut BufReader::new(socket);
        while let Ok(head) = Head::read(socket) {
            let mut body = Vec::new();
            let _ = head.read_body(socket, &mut body);
            if !answer(&head.line[1], &head.headers, body, socket.get_mut()) {
                return;
            }
        }
    })
}

/// A whole message, from its first line, its header lines and its body.
pub fn message(line: &str, headers: &[&str], body: &[u8]) -> Vec<u8> {
    let headers: String = headers.iter().flat_map(|header| [header, "\r\n"]).collect();
    [format!("{line}\r\n{headers}content-length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

fn closes(headers: &Headers) -> bool {
    headers.all("connection").contains(&&b"close"[..])
}

/// A client that keeps its connection for as long as the server does.
pub struct Client {
    port: u16,
    socket: Option<BufReader<TcpStream>>,
}

impl Client {
    pub fn new(port: u16) -> Self {
        Self { port, socket: None }
    }

    pub fn send(&mut self, request: &[u8]) -> io::Result<()> {
        let mut socket = match self.socket.take() {
            Some(socket) => socket,
            None => BufReader::new(http1::connect(self.port)?),
        };
        socket.get_mut().write_all(request)?;
        self.socket = Some(socket);
        Ok(())
    }

    /// A response that is cut off is an error.
    pub fn receive(&mut self) -> io::Result<Response> {
        let mut socket = self.socket.take().ok_or(io::ErrorKind::NotConnected)?;
        let (head, mut body) = (Head::read(&mut socket)?, Vec::new());
        let trailers = head.read_body(&mut socket, &mut body)?;
        self.socket = Some(socket).filter(|_| !closes(&head.headers));
        let status = head.line[1].parse().expect("a status");
        Ok(Response { status, headers: head.headers, body, trailers, whole: true })
    }

    /// Hangs up once the headers of the response have come.
    pub fn hang_up_after_head(&mut self) -> io::Result<()> {
        Head::read(&mut self.socket.take().ok_or(io::ErrorKind::NotConnected)?).map(drop)
    }

    pub fn hang_up(&mut self) {
        self.socket = None;
    }
}
