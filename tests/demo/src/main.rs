//! An orders service in which every POST that arrives makes an order. It keeps the request's key
//! with the order, so that it can tell the filter whether a request ran.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use clap::Parser;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Mutex;

const MAX_ORDERS: usize = 100_000;
const MAX_BODY_BYTES: usize = 4096;
const OUTCOME: &str = "idempotency-outcome";

/// A demo orders service. It keeps its orders in memory.
#[derive(Parser)]
struct Arguments {
    /// The address to listen on.
    #[arg(long, default_value = "127.0.0.1:8081")]
    listen: SocketAddr,
}

#[derive(Deserialize)]
struct NewOrder {
    item: String,
    /// How long to wait between making the order and answering, or between the events of a stream.
    #[serde(default)]
    delay_ms: u16,
    /// Drop the connection instead of answering, as a crash would.
    #[serde(default)]
    crash: bool,
    /// Answer with the order's progress, as server-sent events.
    #[serde(default)]
    stream: bool,
}

#[derive(Clone, Serialize)]
struct Order {
    id: usize,
    item: String,
    #[serde(skip)]
    caller: Caller,
    #[serde(skip)]
    key: Option<String>,
}

/// The demo checks no credential, and takes one for a name.
type Caller = [Option<String>; 2];

#[derive(Deserialize)]
struct Search {
    item: Option<String>,
}

type Orders = Arc<Mutex<Vec<Order>>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), String> {
    let Arguments { listen } = Arguments::parse();
    let app = Router::new()
        .route("/orders", get(list).post(create))
        .route("/gifts", post(create))
        .route("/orders/by-key/{key}", get(look_up))
        .route("/healthz", get(async || "ok\n"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Orders::default());
    let serve = async { axum::serve(TcpListener::bind(listen).await?, app).await };
    serve.await.map_err(|error| format!("cannot serve on {listen}: {error}"))
}

async fn create(
    State(orders): State<Orders>,
    headers: HeaderMap,
    Json(new): Json<NewOrder>,
) -> Response {
    // This is a header, so that a retry without it is still the same request.
    if headers.contains_key("demo-crash-first") {
        crash();
    }
    let order = {
        let mut orders = orders.lock().await;
        if orders.len() == MAX_ORDERS {
            let full = format!("the demo holds {MAX_ORDERS} orders; restart it\n");
            return (StatusCode::INSUFFICIENT_STORAGE, [(OUTCOME, "not-executed")], full)
                .into_response();
        }
        let (caller, key) = (caller(&headers), key(&headers));
        let order = Order { id: orders.len() + 1, item: new.item, caller, key };
        orders.push(order.clone());
        order
    };
    println!("made order {}", order.id);
    let delay = Duration::from_millis(new.delay_ms.into());
    if new.stream {
        return progress(order.id, delay);
    }
    tokio::time::sleep(delay).await;
    if new.crash {
        crash();
    }
    executed(StatusCode::CREATED, order)
}

fn progress(id: usize, delay: Duration) -> Response {
    let events = stream::iter((0..=100).step_by(10)).then(move |percent| async move {
        if percent > 0 {
            tokio::time::sleep(delay).await;
        }
        Ok::<_, Infallible>(Event::default().data(format!("order {id} is {percent}% packed")))
    });
    Sse::new(events).into_response()
}

/// Drops the connection without an answer. This ends only the connection's task.
fn crash() -> ! {
    std::panic::resume_unwind(Box::new(()))
}

/// The filter's lookup: what became of this caller's request with this key?
async fn look_up(
    State(orders): State<Orders>,
    Path(key): Path<String>,
    headers: HeaderMap,
) -> Response {
    let (caller, key) = (caller(&headers), Some(key));
    match orders.lock().await.iter().rfind(|order| order.caller == caller && order.key == key) {
        Some(order) => executed(StatusCode::OK, order.clone()),
        None => (StatusCode::NOT_FOUND, [(OUTCOME, "not-executed")]).into_response(),
    }
}

fn executed(status: StatusCode, order: Order) -> Response {
    let location = [(header::LOCATION, format!("/orders/{}", order.id))];
    (status, location, [(OUTCOME, "executed")], Json(order)).into_response()
}

fn caller(headers: &HeaderMap) -> Caller {
    ["authorization", "x-api-key"].map(|name| text(headers, name))
}

/// As the filter reads it: bare, or as a quoted string.
fn key(headers: &HeaderMap) -> Option<String> {
    let sent = text(headers, "idempotency-key").or_else(|| text(headers, "x-idempotency-key"))?;
    let quoted = serde_json::Deserializer::from_str(&sent).into_iter().next();
    Some(quoted.and_then(Result::ok).unwrap_or(sent))
}

fn text(headers: &HeaderMap, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned())
}

/// All orders, or with `?item=` those for one item.
async fn list(State(orders): State<Orders>, Query(search): Query<Search>) -> Json<Vec<Order>> {
    let wanted = |order: &&Order| search.item.as_ref().is_none_or(|item| *item == order.item);
    Json(orders.lock().await.iter().filter(wanted).cloned().collect())
}
