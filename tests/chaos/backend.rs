//! A backend that logs each execution, and does what its request's headers ask. An execution
//! commits only as it ends, and until then a lookup denies it. The log goes by `x-operation`, which
//! the filter ignores, and which stays the same when a token is renewed.
//!
//! Most responses to a proxy stream: their first half comes at once, and the rest after the work.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use e2e::{Headers, plain};

use crate::history::{Execution, Receipt, now};

pub struct Backend {
    pub port: u16,
    log: Arc<Log>,
    /// The keys that were looked up, each with whether the last answer found it.
    pub looked_up: Arc<Mutex<HashMap<u64, bool>>>,
}

pub const LOOKUP: &str = "/by-key/";

type Log = Mutex<HashMap<u64, Vec<Execution>>>;

impl Backend {
    pub fn start() -> Self {
        let (log, looked_up) = (Arc::<Log>::default(), Arc::<Mutex<HashMap<_, _>>>::default());
        let (books, asked) = (log.clone(), looked_up.clone());
        let port = plain::converse(move |path, headers, _, socket| {
            let key = number(headers, "x-operation");
            if !path.starts_with(LOOKUP) {
                return execute(&books, key, headers, socket).is_ok();
            }
            let found = look_up(&books, key, headers);
            asked.lock().unwrap().insert(key, found.is_some());
            let denial = ["idempotency-outcome: not-executed"];
            let denial = || plain::message("HTTP/1.1 404 Not Found", &denial, b"");
            socket.write_all(&found.unwrap_or_else(denial)).is_ok()
        });
        Self { port, log, looked_up }
    }

    /// In the order in which they began.
    pub fn executions(&self, key: u64) -> Vec<Execution> {
        self.log.lock().unwrap().get(&key).cloned().unwrap_or_default()
    }
}

fn number(headers: &Headers, name: &str) -> u64 {
    headers.get(name).and_then(|value| value.parse().ok()).expect(name)
}

/// The name and the body of a key's execution with this index.
fn result(key: u64, index: usize, headers: &Headers) -> (String, String) {
    let size = number(headers, "x-size") as usize;
    let name = format!("{key}.{index}");
    let body = name.repeat(size / name.len());
    (name, body)
}

fn look_up(log: &Log, key: u64, headers: &Headers) -> Option<Vec<u8>> {
    let committed = |it: &Execution| it.receipt.is_some() && it.answered <= now();
    let index = log.lock().unwrap().get(&key)?.iter().position(committed)?;
    let (name, body) = result(key, index, headers);
    let headers = [&format!("{}: {name}", Receipt::HEADER), "idempotency-outcome: executed"];
    Some(plain::message("HTTP/1.1 200 OK", &headers, body.as_bytes()))
}

fn execute(log: &Log, key: u64, headers: &Headers, socket: &mut TcpStream) -> io::Result<()> {
    let work = Duration::from_millis(number(headers, "x-work-ms"));
    let (token, refusal) = (number(headers, "x-renewals") as usize, number(headers, "x-declines"));
    let mut log = log.lock().unwrap();
    let (executions, began) = (log.entry(key).or_default(), now());
    let declines = refusal > 0 && executions.is_empty();
    let (name, body) = result(key, executions.len(), headers);
    let receipt = (!declines).then(|| Receipt::of(&name, body.as_bytes()));
    executions.push(Execution { token, began, answered: began + work, receipt });
    drop(log);
    let line = if declines { &format!("HTTP/1.1 {refusal} No") } else { "HTTP/1.1 201 Created" };
    // Some responses claim to be Envoy's own, for a request that went nowhere.
    let mark = if key.is_multiple_of(16) { "idempotency-local-reply: 0 0 x" } else { "x-other: 1" };
    let receipt = format!("{}: {name}", Receipt::HEADER);
    let is_from_a_proxy = headers.get("via").is_some_and(|via| via.ends_with("idempotency-proxy"));
    let (early, late) = if is_from_a_proxy && !declines && !key.is_multiple_of(5) {
        let head = format!("{line}\r\n{receipt}\r\n{mark}\r\ntransfer-encoding: chunked\r\n\r\n");
        let (first, second) = body.split_at(body.len() / 2);
        (head + &chunk(first), (chunk(second) + "0\r\n\r\n").into_bytes())
    } else {
        (String::new(), plain::message(line, &[&receipt, mark], body.as_bytes()))
    };
    socket.write_all(early.as_bytes())?;
    std::thread::sleep(work);
    socket.write_all(&late)
}

/// An empty chunk would end the body.
fn chunk(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{:x}\r\n{text}\r\n", text.len()) }
}
