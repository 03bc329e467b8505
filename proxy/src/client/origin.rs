//! A server that the proxy calls, and how to connect to it. No message here quotes a URL, which may
//! hold a password.

use std::cell::RefCell;
use std::fmt;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::FutureExt;
use hyper::Uri;
use hyper::client::conn::{http1, http2};
use hyper::http::uri::{Authority, Scheme};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use ledger_service::http::server::crypto_provider;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_local;
use tokio_rustls::TlsConnector;
use tower_service::Service;

use super::CONNECT_TIMEOUT;
use crate::body::Body;
use crate::connection::{LocalExecutor, MAX_HEAD_BYTES, MAX_HEADERS};
use crate::socket::{Peer, Socket};

/// Requests on one HTTP/2 connection, unless its server allows fewer.
const MAX_STREAMS: usize = 100;
/// What a server may send ahead on one HTTP/2 stream.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// An HTTP/2 server always reads, so one that takes no bytes is gone. Until that is noticed, each
/// further request on its connection would end as unknown.
const HTTP2_STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Connections to one server, from all threads together. A request that needs one more gets 503.
const MAX_CONNECTIONS: usize = 10_000;

const FORM: &str = "write http://HOST:PORT, https://HOST:PORT or h2c://HOST:PORT";

pub struct Origin {
    authority: Authority,
    /// Where its TCP connections go, as `http://HOST:PORT`.
    address: Uri,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    /// With TLS, this is what the server chose last.
    speaks_http2: AtomicBool,
    room: Arc<Semaphore>,
}

pub enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(Rc<Http2>),
}

pub struct Http2 {
    pub sender: http2::SendRequest<Body>,
    /// How many requests it can carry just now. A further one would wait in hyper, and if it timed
    /// out there, nothing would show that it was never sent.
    pub max_streams: Box<dyn Fn() -> usize>,
}

impl Origin {
    /// The server that a URL names, and the URL's path and query.
    pub fn parse(url: &str) -> anyhow::Result<(Self, String)> {
        let uri: Uri = url.trim().parse().ok().with_context(|| format!("it is no URL: {FORM}"))?;
        let scheme = uri.scheme_str().unwrap_or_default().to_ascii_lowercase();
        let (Some(authority), "http" | "https" | "h2c") = (uri.authority(), scheme.as_str()) else {
            bail!("{FORM}");
        };
        ensure!(!authority.as_str().contains('@'), "it may not have a user name or a password");
        let port = match authority.as_str().strip_prefix(authority.host()) {
            Some("") if scheme == "https" => Some(443),
            Some("") => Some(80),
            _ => authority.port_u16().filter(|port| *port != 0),
        };
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        ensure!(!host.is_empty(), "it has no host: {FORM}");
        let port = port.context("its port is not a number from 1 to 65535")?;
        let origin = Self {
            authority: authority.clone(),
            address: format!("http://{}:{port}", authority.host()).parse()?,
            tls: if scheme == "https" { Some((connector()?, host.try_into()?)) } else { None },
            speaks_http2: AtomicBool::new(scheme == "h2c"),
            room: Semaphore::new(MAX_CONNECTIONS).into(),
        };
        Ok((origin, uri.path_and_query().map_or("/", |path| path.as_str()).to_owned()))
    }

    pub fn without_path(url: &str) -> anyhow::Result<Self> {
        let (origin, path) = Self::parse(url)?;
        ensure!(path == "/", "it may not have a path or a query, since requests keep their own");
        Ok(origin)
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    pub fn scheme(&self) -> Scheme {
        if self.tls.is_some() { Scheme::HTTPS } else { Scheme::HTTP }
    }

    pub fn speaks_http2(&self) -> bool {
        self.speaks_http2.load(Ordering::Relaxed)
    }

    pub fn is_h2c(&self) -> bool {
        self.tls.is_none() && self.speaks_http2()
    }

    pub async fn connect(&self, needs_http1: bool) -> anyhow::Result<Sender> {
        let place = Arc::clone(&self.room).try_acquire_owned();
        let place =
            place.ok().with_context(|| format!("{MAX_CONNECTIONS} connections are open"))?;
        // The connector shares this time among a name's addresses, so a silent one hides no other.
        let mut tcp = HttpConnector::new();
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let stream = Socket::new(tcp.call(self.address.clone()).await?.into_inner(), Peer::Server)?;
        let Some((connector, name)) = &self.tls else {
            let is_http2 = self.speaks_http2() && !needs_http1;
            if is_http2 {
                stream.set_stall_timeout(HTTP2_STALL_TIMEOUT)?;
            }
            return handshake(stream, is_http2, place).await;
        };
        let mut protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        if needs_http1 {
            protocols.remove(0);
        }
        let stream = connector.with_alpn(protocols).connect(name.clone(), stream).await?;
        let (socket, session) = stream.get_ref();
        let is_http2 = session.alpn_protocol() == Some(b"h2");
        if is_http2 {
            socket.set_stall_timeout(HTTP2_STALL_TIMEOUT)?;
        }
        if !needs_http1 {
            self.speaks_http2.store(is_http2, Ordering::Relaxed);
        }
        handshake(stream, is_http2, place).await
    }
}

/// Trusts the system's authorities, or those that `SSL_CERT_FILE` or `SSL_CERT_DIR` names.
fn connector() -> anyhow::Result<TlsConnector> {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    ensure!(
        !roots.is_empty(),
        "no certificate authority was found: set SSL_CERT_FILE to a PEM file"
    );
    let config = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    is_http2: bool,
    place: OwnedSemaphorePermit,
) -> anyhow::Result<Sender> {
    let stream = TokioIo::new(stream);
    if is_http2 {
        let (sender, connection) = http2::Builder::new(LocalExecutor)
            // Until the server has stated its limit, a second request might be one too many.
            .initial_max_send_streams(1)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .max_send_buf_size(MAX_HEAD_BYTES)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            // Responses that their clients do not read must leave room for all the others.
            .initial_connection_window_size(STREAM_WINDOW_BYTES * MAX_STREAMS as u32)
            .handshake(stream)
            .await?;
        let connection = Rc::new(RefCell::new(connection));
        let while_open = Rc::downgrade(&connection);
        let max_streams = Box::new(move || match while_open.upgrade() {
            Some(connection) => connection.borrow().current_max_send_streams().min(MAX_STREAMS),
            None => 0,
        });
        run_connection(poll_fn(move |context| connection.borrow_mut().poll_unpin(context)), place);
        return Ok(Sender::Http2(Rc::new(Http2 { sender, max_streams })));
    }
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).max_buf_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS);
    let (sender, connection) = builder.handshake(stream).await?;
    run_connection(connection.with_upgrades(), place);
    Ok(Sender::Http1(sender))
}

/// Each request learns of a connection's failure by itself.
fn run_connection(connection: impl Future + 'static, place: OwnedSemaphorePermit) {
    spawn_local(async move {
        connection.await;
        drop(place);
    });
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = self.scheme();
        write!(f, "{}://{}", if self.is_h2c() { "h2c" } else { scheme.as_str() }, self.authority)
    }
}
