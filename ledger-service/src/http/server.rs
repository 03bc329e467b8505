//! Serves HTTP/1.1 and HTTP/2 on a socket, with or without TLS, and drains it on request.

pub mod stall;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

use self::stall::Watched;

/// Open connections on one listener. Further ones are closed at once.
pub const MAX_CONNECTIONS: usize = 10_000;

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a request's head may take to arrive, and an HTTP/2 peer to answer a ping.
pub const HEADER_TIMEOUT: Duration = Duration::from_secs(15);

/// How long an HTTP/1.1 connection may be idle. It is longer than Envoy's own limit of an hour.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(2 * 3600);

/// The pause after a failed accept, which usually means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(500);

pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Closing an idle connection would race with the proxy's next call on it. Keepalive ends
        // only those whose peer has vanished.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        socket.listen(1024)
    };
    listen().with_context(|| format!("cannot listen on {address}"))
}

pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

pub fn load_tls(certificate: &Path, key: &Path) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read the certificate {}", certificate.display()))?;
    let key = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read the private key {}", key.display()))?;
    let mut config = rustls::ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("the certificate and the private key cannot be used together")?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

/// The next connection, and its peer's address.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let _ = stream.set_nodelay(true);
                return (stream, peer);
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Accepts until `stop` ends, and returns once the calls in progress have been answered.
pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    routes: Router,
    header_timeout: Duration,
    stop: impl Future<Output = ()>,
) {
    let connections = GracefulShutdown::new();
    let accepting = async {
        loop {
            let (stream, _) = accept(&listener).await;
            if connections.count() < MAX_CONNECTIONS {
                let watcher = connections.watcher();
                tokio::spawn(connect(stream, tls.clone(), routes.clone(), header_timeout, watcher));
            }
        }
    };
    tokio::select! { () = stop => {}, () = accepting => {} }
    drop(listener);
    connections.shutdown().await;
}

async fn connect(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    routes: Router,
    header_timeout: Duration,
    watcher: Watcher,
) {
    let Some(tls) = tls else { return speak(stream, routes, header_timeout, watcher).await };
    match tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
        Ok(Ok(stream)) => speak(stream, routes, header_timeout, watcher).await,
        Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
        Err(_) => tracing::debug!("a TLS handshake timed out"),
    }
}

async fn speak(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Router,
    header_timeout: Duration,
    watcher: Watcher,
) {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // This timer also runs between requests, so it cannot be the short one.
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    // A peer that has stopped in mid-frame answers no ping.
    let mut http2 = builder.http2();
    http2
        .timer(TokioTimer::new())
        .keep_alive_interval(header_timeout)
        .keep_alive_timeout(header_timeout);
    let (stream, routes) = (Watched::new(stream, header_timeout), TowerToHyperService::new(routes));
    let calls = stream.calls();
    let service = service_fn(move |request| {
        let (call, response) = (calls.begin(), routes.call(request));
        async move {
            let _call = call;
            response.await
        }
    });
    let connection = builder.serve_connection(TokioIo::new(stream), service);
    if let Err(error) = watcher.watch(connection).await {
        tracing::debug!(%error, "a connection failed");
    }
}
