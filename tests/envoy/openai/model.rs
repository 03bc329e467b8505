//! A model API that counts its runs, and sends each byte only when the test says so.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, channel};

use e2e::plain;
use serde_json::json;
use testkit::DEADLINE;

pub const DONE: &str = "data: [DONE]\n\n";

pub fn event(word: &str) -> String {
    let choice = json!({ "index": 0, "delta": { "content": word } });
    format!("data: {}\n\n", json!({ "object": "chat.completion.chunk", "choices": [choice] }))
}

pub struct Model {
    pub port: u16,
    runs: Arc<AtomicUsize>,
    unanswered: Receiver<Run>,
}

/// One request's response. Dropping it breaks the response off.
pub struct Run(TcpStream);

impl Model {
    pub fn start() -> Self {
        let (runs, (arrived, unanswered)) = (Arc::new(AtomicUsize::new(0)), channel());
        let counted = Arc::clone(&runs);
        let port = plain::listen(move |socket| {
            let mut input = BufReader::new(socket);
            let lines = input.by_ref().lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            if head.is_empty() {
                return;
            }
            counted.fetch_add(1, Ordering::SeqCst);
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            input.read_exact(&mut vec![0; length.unwrap().parse().unwrap()]).unwrap();
            let _ = arrived.send(Run(input.into_inner()));
        });
        Self { port, runs, unanswered }
    }

    pub fn runs(&self) -> usize {
        self.runs.load(Ordering::SeqCst)
    }

    #[track_caller]
    pub fn next_run(&self) -> Run {
        self.unanswered.recv_timeout(DEADLINE).expect("a request to reach the model")
    }
}

impl Run {
    pub fn begin(&mut self) {
        self.write(
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\
             transfer-encoding: chunked\r\nconnection: close\r\n\r\n",
        );
    }

    pub fn send(&mut self, text: &str) {
        self.write(&format!("{:x}\r\n{text}\r\n", text.len()));
    }

    pub fn end(mut self) {
        self.write("0\r\n\r\n");
    }

    fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).expect("the proxy's call to outlive its client");
    }
}
