//! OpenAI's Python SDK, in one process that makes a test's calls in turn.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use e2e::{fresh_key, fresh_uuid, paths};
use serde::Serialize;
use serde_json::{Value, json};

use crate::presets::python;

#[derive(Clone, Serialize)]
pub struct Call {
    pub key: Option<String>,
    pub prompt: String,
    /// The arguments of the client's `with_options`.
    pub options: Value,
}

impl Call {
    pub fn to(port: u16) -> Self {
        let options = json!({ "base_url": format!("http://127.0.0.1:{port}/v1") });
        Self { key: Some(fresh_uuid()), prompt: fresh_key(), options }
    }

    pub fn option(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.options[name] = value.into();
        self
    }
}

pub struct Sdk {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Sdk {
    pub fn start() -> Self {
        let mut command = python();
        command.arg(paths::repository("tests/clients/chat.py"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    pub fn call(&mut self, call: &Call) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{}", json!(call)).unwrap();
    }

    /// What the SDK's user sees next. The SDK's own timeout ends the wait.
    #[track_caller]
    pub fn next(&mut self) -> Value {
        serde_json::from_str(&self.output.next().expect("the SDK has crashed").unwrap()).unwrap()
    }

    #[track_caller]
    pub fn sees(&mut self, expected: Value) {
        assert_eq!(self.next(), expected);
    }

    /// The [`summary`] of a call that raises an error.
    #[track_caller]
    pub fn refusal(&mut self, call: &Call) -> String {
        self.call(call);
        summary(&self.next())
    }
}

impl Drop for Sdk {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The exception's class and code, and how often the SDK had retried by itself.
#[track_caller]
pub fn summary(error: &Value) -> String {
    let (class, code) = error["error"].as_str().zip(error["code"].as_str()).unwrap_or_else(|| {
        panic!("not a refusal: {error}");
    });
    format!("{class} {code}, {} retries", error["retries"])
}
