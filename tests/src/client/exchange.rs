//! One request in progress. Dropping it hangs up.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};

use bytes::Bytes;
use h2::SendStream;
use h2::client::ResponseFuture;
use rustls::{ClientConnection, StreamOwned};

use super::{Request, Response, Transport};
use crate::http1::{self, Head};
use crate::{Headers, http2};

trait Socket: Read + Write + Send {
    fn tcp(&self) -> &TcpStream;
}

impl Socket for TcpStream {
    fn tcp(&self) -> &TcpStream {
        self
    }
}

impl Socket for StreamOwned<ClientConnection, TcpStream> {
    fn tcp(&self) -> &TcpStream {
        &self.sock
    }
}

enum Connection {
    Http1(BufReader<Box<dyn Socket>>),
    Http2(SendStream<Bytes>, ResponseFuture),
}

pub struct Exchange {
    request: Request,
    connection: Connection,
}

impl Exchange {
    pub(super) fn open(request: Request) -> io::Result<Self> {
        let socket = http1::connect(request.port)?;
        let mut headers = request.headers.clone();
        if request.chunk_size.is_none() && request.method != "GET" {
            headers.add("Content-Length", request.body.len().to_string());
        }
        let connection = match &request.transport {
            Transport::Http1 => open_http1(&request, headers, Box::new(socket))?,
            Transport::Http1OverTls(config) => {
                let tls = ClientConnection::new(config.clone(), "localhost".try_into().unwrap());
                open_http1(&request, headers, Box::new(StreamOwned::new(tls.unwrap(), socket)))?
            }
            Transport::Http2 => http2::block_on(open_http2(&request, headers, socket))?,
        };
        Ok(Self { request, connection })
    }

    /// Sends the headers of requests in one write on one HTTP/2 connection, so that a single worker
    /// meets them all at once.
    pub fn burst(requests: Vec<Request>) -> Vec<Self> {
        let socket = http1::connect(requests[0].port).expect("connect to Envoy");
        let send = async {
            // Responses are read in order, and h2 hangs up on more unread ones than its window allows for.
            let mut client = h2::client::Builder::new();
            let client = client.initial_connection_window_size(1 << 30);
            let (sender, connection) = client.handshake(http2::adopt(socket)).await?;
            let mut exchanges = Vec::new();
            for request in requests {
                let head = http2_head(&request, request.headers.clone());
                let (response, stream) =
                    sender.clone().send_request(head, request.body.is_empty())?;
                exchanges.push(Self { request, connection: Connection::Http2(stream, response) });
            }
            tokio::spawn(connection);
            Ok(exchanges)
        };
        http2::block_on(send).expect("send a burst")
    }

    /// Waits for `100 Continue`, over HTTP/1.
    #[track_caller]
    pub fn expect_continue(&mut self) {
        let Connection::Http1(socket) = &mut self.connection else { panic!("not HTTP/1") };
        assert_eq!(Head::read(socket).expect("an interim response").line[1], "100");
    }

    /// A failed write is no error, because a server may answer and close without reading it all.
    pub fn send_body(&mut self) {
        let Request { body, chunk_size, trailers, .. } = &self.request;
        let mut pieces = body.chunks(chunk_size.unwrap_or(usize::MAX));
        match &mut self.connection {
            Connection::Http1(socket) => {
                let (socket, chunked) = (socket.get_mut(), chunk_size.is_some());
                let _ = pieces.try_for_each(|piece| http1::write_piece(socket, piece, chunked));
                if chunked {
                    let _ = http1::write_head(socket, "0", trailers);
                }
            }
            Connection::Http2(stream, _) => {
                for piece in pieces {
                    let _ = stream.send_data(body.slice_ref(piece), chunk_size.is_none());
                }
                if !trailers.0.is_empty() {
                    let _ = stream.send_trailers(trailers.into());
                } else if chunk_size.is_some() {
                    let _ = stream.send_data(Bytes::new(), true);
                }
            }
        }
    }

    /// Sends all of a body but its last byte, over HTTP/1.
    pub fn stall_body(&mut self) {
        let Connection::Http1(socket) = &mut self.connection else { panic!("not HTTP/1") };
        let _ = socket.get_mut().write_all(self.request.body.split_last().unwrap().1);
    }

    /// Hangs up, over HTTP/1, and waits until the server has closed or reset its side too.
    #[track_caller]
    pub(crate) fn close(self) {
        let Connection::Http1(mut socket) = self.connection else { panic!("not HTTP/1") };
        socket.get_ref().tcp().shutdown(Shutdown::Write).expect("hang up");
        if let Err(error) = socket.read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset, "the server did not close");
        }
    }

    /// Waits for the response, which must come whole.
    #[track_caller]
    pub fn response(self) -> Response {
        self.response_after_head(|| ())
    }

    /// Like [`Self::response`], and calls `then` as soon as the headers have come.
    #[track_caller]
    pub fn response_after_head(self, then: impl FnOnce()) -> Response {
        let response = self.read(then).expect("a response");
        assert!(response.whole, "the response was cut off: {response:?}");
        response
    }

    /// Waits for the response, which may be cut off after its headers.
    pub fn try_response(self) -> io::Result<Response> {
        self.read(|| ())
    }

    fn read(self, after_head: impl FnOnce()) -> io::Result<Response> {
        let mut body = Vec::new();
        let (status, headers, trailers) = match self.connection {
            Connection::Http1(mut socket) => {
                let mut head = Head::read(&mut socket)?;
                while head.line[1] == "100" {
                    head = Head::read(&mut socket)?;
                }
                after_head();
                let trailers = head.read_body(&mut socket, &mut body);
                (head.line[1].parse().expect("a status"), head.headers, trailers)
            }
            Connection::Http2(_stream, response) => {
                let (head, mut stream) = http2::block_on(response)?.into_parts();
                after_head();
                let trailers = http2::read_body(&mut stream, &mut body);
                (head.status.as_u16(), Headers::from(&head.headers), trailers)
            }
        };
        let whole = trailers.is_ok();
        Ok(Response { status, headers, body, trailers: trailers.unwrap_or_default(), whole })
    }
}

fn open_http1(
    request: &Request,
    mut headers: Headers,
    mut socket: Box<dyn Socket>,
) -> io::Result<Connection> {
    if request.chunk_size.is_some() {
        headers.add("Transfer-Encoding", "chunked");
    }
    let line = format!("{} {} HTTP/1.1", request.method, request.path);
    http1::write_head(&mut socket, &line, &headers)?;
    Ok(Connection::Http1(BufReader::new(socket)))
}

async fn open_http2(
    request: &Request,
    headers: Headers,
    socket: TcpStream,
) -> Result<Connection, h2::Error> {
    let (sender, connection) = h2::client::handshake(http2::adopt(socket)).await?;
    tokio::spawn(connection);
    let head = http2_head(request, headers);
    let ends = request.body.is_empty() && request.chunk_size.is_none();
    let (response, stream) = sender.ready().await?.send_request(head, ends)?;
    Ok(Connection::Http2(stream, response))
}

fn http2_head(request: &Request, mut headers: Headers) -> http::Request<()> {
    let uri = format!("http://{}{}", headers.get("host").unwrap(), request.path);
    headers.remove("host");
    let mut head = http::Request::builder().method(&*request.method).uri(uri).body(()).unwrap();
    *head.headers_mut() = (&headers).into();
    head
}
