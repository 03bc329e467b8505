//! The delay that Envoy, and the proxy behind it, each add to an event of a stream. Every event
//! holds the time at which the backend wrote it.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use http_body_util::BodyExt;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::client::{Connection, Orders};
use crate::load::NEXT_ORDER;
use crate::phase::Phase;
use crate::report;
use crate::samples::{Ratio, Rounds, Sample, median};
use crate::site::Site;
use crate::subject::{Store, Subject};

pub const PATH: &str = "/streams";

const STREAMS: u32 = 1000;
const EVENTS: usize = 35;
const INTERVAL: Duration = Duration::from_millis(100);
/// The streams begin one after another over this time.
const RAMP: Duration = Duration::from_secs(1);
/// Events count from this time after the first stream began, to this one. All are open in between.
const COUNTED: std::ops::Range<Duration> = Duration::from_millis(1300)..Duration::from_millis(3300);
/// A line of `data: ` and 16 digits, and an empty line.
const EVENT_BYTES: usize = 24;

const PATHS: [&str; 3] = ["Direct", "Through Envoy", "Through Envoy and the proxy"];

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().expect("a time after 1970")
}

pub fn routes() -> Router {
    let events = async |_order: bytes::Bytes| {
        let next = async |sent: usize| {
            if sent == EVENTS {
                return None;
            }
            sleep(INTERVAL).await;
            Some((Ok::<_, Infallible>(format!("data: {:016}\n\n", now().as_micros())), sent + 1))
        };
        let body = Body::from_stream(futures_util::stream::unfold(0, next));
        ([("content-type", "text/event-stream")], body)
    };
    Router::new().route(PATH, post(events))
}

/// Returns this phase's section of the report.
pub fn measure(site: &Site, rounds: usize) -> String {
    let behind_envoy = |subject| site.envoy.ports[&subject];
    let ports = [
        site.backend_port(),
        behind_envoy(Subject::NoFilter),
        behind_envoy(Subject::Proxied(Store::Postgres)),
    ];
    let port_of = |path| ports[PATHS.iter().position(|it| *it == path).expect("a known path")];
    let rounds = Rounds::run(rounds, &PATHS, |path| sample(port_of(path)));

    let [direct, envoy, both] = PATHS.map(|path| rounds.of(path).expect("samples"));
    let added = |round: usize| {
        let [direct, envoy, both] = [direct, envoy, both].map(|samples| samples[round].p99_ms);
        (both - envoy) / (envoy - direct)
    };
    let ratio = Ratio::of((0..direct.len()).map(added).collect()).expect("a round");
    let rows = rounds.0.iter().map(|(name, samples)| {
        let [p50, p99] = [median(samples, |it| it.p50_ms), median(samples, |it| it.p99_ms)];
        vec![name.clone(), format!("{p50:.2}"), format!("{p99:.2}")]
    });
    format!(
        "### {}\n\n{}\nThe proxy adds {ratio} as much to the p99 as Envoy does.\n",
        Phase::Streams.title(),
        report::table(&["Way", "p50 ms", "p99 ms"], rows),
    )
}

fn sample(port: u16) -> Sample {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut delays: Vec<_> = runtime.block_on(async {
        let (began, mut streams) = (now(), JoinSet::new());
        for index in 0..STREAMS {
            streams.spawn(async move {
                sleep(RAMP * index / STREAMS).await;
                let events = read_stream(port).await.into_iter();
                let counted = events.filter(|(written, _)| COUNTED.contains(&(*written - began)));
                counted.map(|(written, read)| read - written).collect::<Vec<_>>()
            });
        }
        streams.join_all().await.concat()
    });
    delays.sort();
    let percentile = |p: usize| delays[delays.len() * p / 100].as_secs_f64() * 1e3;
    Sample {
        throughput: delays.len() as f64 / (COUNTED.end - COUNTED.start).as_secs_f64(),
        p50_ms: percentile(50),
        p99_ms: percentile(99),
        ..Sample::default()
    }
}

/// When each event of one stream was written, and when it was read.
async fn read_stream(port: u16) -> Vec<(Duration, Duration)> {
    let (request, _) = Orders::new(PATH, 256).numbered(NEXT_ORDER.fetch_add(1, Ordering::Relaxed));
    let mut connection = Connection::open(port).await;
    let response = connection.begin(request).await;
    assert_eq!(response.status(), 200, "a stream was refused");
    let (mut body, mut unread, mut events) = (response.into_body(), Vec::new(), Vec::new());
    while let Some(frame) = body.frame().await {
        unread.extend(frame.expect("a whole stream").into_data().unwrap_or_default());
        while unread.len() >= EVENT_BYTES {
            let event = String::from_utf8(unread.drain(..EVENT_BYTES).collect()).expect("text");
            let micros = event.trim_start_matches("data:").trim().parse().expect("a time");
            events.push((Duration::from_micros(micros), now()));
        }
    }
    assert_eq!(events.len(), EVENTS, "a stream lost events");
    events
}
