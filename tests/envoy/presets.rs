//! The presets, and the settings that they are made of, against what real clients and senders do.

mod defaults;
mod layers;
mod manual;
mod repeatability;
mod sdks;
mod settings;
mod strict;
mod webhook_keys;
mod webhooks;

use std::io::Write;
use std::process::Command;

use e2e::{Answer, Case, EnvoyConfig, Mode, paths};
use serde_json::{Value, json};

/// The mode's file with these settings in place of its preset.
fn with_defaults(mode: Mode, defaults: Value) -> EnvoyConfig {
    let mut config = EnvoyConfig::of(mode);
    config.edit_filter(|filter| {
        // The default is too short for a loaded test machine.
        filter["ledger"]["timeout"] = json!("30s");
        let own = filter["defaults"].as_object_mut().unwrap();
        own.remove("preset");
        own.extend(defaults.as_object().unwrap().clone());
    });
    config
}

/// A webhook delivery with a signature, and with neither a credential nor a key yet.
fn delivery(case: &Case) -> e2e::Request {
    case.post().anonymous().without_key().header("x-signature", "1")
}

/// Has the backend answer with all of these headers, and asserts that a replay lacks the `dropped`
/// ones and has the `kept` one.
#[track_caller]
fn assert_replay_drops(case: &Case, dropped: &[&str], kept: (&str, &str)) {
    let (kept_name, kept_value) = kept;
    let mut answer = Answer::created().header(kept_name, kept_value);
    for name in dropped {
        answer = answer.header(name, "1");
    }
    case.backend.will(answer);
    let request = case.post();
    let (first, replay) = (request.send().assert_fresh(201), request.send().assert_replay(201));
    for name in dropped {
        assert_eq!(first.headers.get(name), Some("1"), "{name}");
        assert_eq!(replay.headers.get(name), None, "{name}");
    }
    assert_eq!(replay.headers.get(kept_name), Some(kept_value));
}

/// `content` as `gzip` writes it at the time `mtime`.
pub fn gzipped(content: &[u8], mtime: u32) -> Vec<u8> {
    let mut encoder = flate2::GzBuilder::new().mtime(mtime).write(Vec::new(), Default::default());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

/// The Python that has the SDKs, with none of this machine's credentials or proxies.
pub fn python() -> Command {
    let program = paths::repository(".tools/clients/bin/python");
    assert!(program.exists(), "{} is missing: run the tests with `make test`", program.display());
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command
}

/// What a command prints, without its last line end. It must succeed.
#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}
