//! `idempotency-config`: the filter's own parser on the command line, and its place in an Envoy.
//!
//! It exits with 1 for a configuration with mistakes, and with 2 when it cannot do what was asked.

mod adopt;
mod copies;
mod doctor;
mod document;
mod explain;
mod files;
mod plugin;
mod proxy;
mod schema;
mod traffic;

use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use policy::config::{self, Mistake, Role, presets};
use serde::Serialize;

use crate::files::{Files, read, unreadable};
use crate::plugin::any_variable;

/// Adds the idempotency filter to an Envoy, and checks its configuration and its placement.
#[derive(Parser)]
#[command(name = "idempotency-config", version)]
enum Command {
    /// Print an Envoy's configuration with the filter after its router, and list the edits.
    Adopt {
        /// The file that Envoy starts with, in YAML or JSON, or - for standard input.
        envoy_file: PathBuf,
        /// The local files of listeners, routes or clusters that it names. They need --out-dir.
        #[arg(requires = "out_dir")]
        xds_files: Vec<PathBuf>,
        /// Write each file here under its own name, and not to standard output.
        #[arg(long, value_name = "DIR")]
        out_dir: Option<PathBuf>,
        /// The filter's JSON, or -. It may leave out ledger.cluster, ledger.token_env and forward.cluster.
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// Where Envoy reaches the ledger.
        #[arg(long, value_name = "HOST:PORT")]
        ledger: adopt::Address,
        /// Where Envoy finds idempotency_filter.wasm.
        #[arg(long, value_name = "PATH", value_parser = NonEmptyStringValueParser::new())]
        module: String,
        /// Only this backend, and not each that gets a protected request. May be repeated.
        #[arg(long = "cluster", value_name = "NAME")]
        clusters: Vec<String>,
    },
    /// Name what in an Envoy's configuration would break the guarantee, or block keys needlessly.
    Doctor {
        /// An Envoy configuration or an admin config_dump, in YAML or JSON, or - for standard input.
        file: PathBuf,
        /// The local files of listeners, routes or clusters that it names.
        xds_files: Vec<PathBuf>,
        /// The values of the filter's chart: report what installing them would do to this Envoy.
        #[arg(long, value_name = "FILE")]
        values: Option<PathBuf>,
        /// Print the report as JSON.
        #[arg(long)]
        json: bool,
    },
    /// Name every mistake in a configuration, or else warn of what is unwise in it.
    Check {
        /// The filter's JSON configuration, or - for standard input.
        file: PathBuf,
    },
    /// Print, as JSON, which route takes a request, its settings, and the layer that set each.
    Explain {
        /// The filter's JSON configuration, or - for standard input.
        file: PathBuf,
        /// Such as POST.
        method: String,
        /// Such as /orders/7/refunds.
        #[arg(value_parser = request_path)]
        path: String,
        /// The request's Host. Without it, routes that list `hosts` do not match.
        #[arg(long)]
        host: Option<String>,
    },
    /// Print, as JSON, the settings that a preset stands for.
    Preset {
        #[arg(value_parser = PossibleValuesParser::new(presets::NAMES), ignore_case = true)]
        name: String,
    },
    /// Print the configuration's JSON Schema.
    Schema,
}

enum Failure {
    Mistakes(Vec<Mistake>),
    /// Output in which `doctor` has found an error. It is printed like any other.
    Unsafe(String),
    /// What keeps `adopt` from its work, and the pieces to add by hand.
    Refused {
        causes: Vec<String>,
        pieces: String,
    },
    Cannot(String),
}

fn main() -> ExitCode {
    let (output, code) = match run(Command::parse()) {
        Ok(output) => (output, 0),
        Err(Failure::Unsafe(report)) => (report, 1),
        Err(Failure::Refused { causes, pieces }) => {
            print_lines("refused: ", causes);
            eprintln!("The pieces to add by hand are on standard output.");
            (pieces, 1)
        }
        Err(Failure::Mistakes(mistakes)) => {
            print_lines("", mistakes);
            return ExitCode::from(1);
        }
        Err(Failure::Cannot(cause)) => return cannot(&cause),
    };
    if output.is_empty() {
        return ExitCode::from(code);
    }
    match writeln!(io::stdout(), "{}", output.strip_suffix('\n').unwrap_or(&output)) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            cannot(&format!("cannot write the output: {error}"))
        }
        _ => ExitCode::from(code),
    }
}

fn cannot(cause: &str) -> ExitCode {
    eprintln!("idempotency-config: {cause}");
    ExitCode::from(2)
}

fn print_lines(label: &str, lines: impl IntoIterator<Item = impl Display>) {
    for line in lines {
        eprintln!("{label}{line}");
    }
}

fn run(command: Command) -> Result<String, Failure> {
    match command {
        Command::Adopt { envoy_file, xds_files, out_dir, config, ledger, module, clusters } => {
            let files = Files::new(envoy_file, xds_files, Some(&config))?;
            let settings = read(&config, config::MAX_BYTES)?;
            adopt(
                &files,
                &adopt::Options { settings, ledger, module, clusters },
                out_dir.as_deref(),
            )
        }
        Command::Doctor { file, xds_files, values, json } => {
            let files = Files::new(file, xds_files, values.as_deref())?;
            let report = match values {
                Some(path) => {
                    let values = doctor::Values::read(&files::document(&path)?);
                    let values = values.map_err(|it| unreadable(&path, &it))?;
                    doctor::examine_with_values(files.read()?, &values)
                }
                None => doctor::examine(&files.read()?),
            };
            let report = report.map_err(|it| files.unreadable(&it))?;
            let text = if json { pretty(&report)? } else { report.to_string() };
            if report.errors() == 0 { Ok(text) } else { Err(Failure::Unsafe(text)) }
        }
        Command::Check { file } => {
            let needs_env = Cell::new(false);
            let env = |name: &str| {
                needs_env.set(true);
                any_variable(name)
            };
            let written = read(&file, config::MAX_BYTES)?;
            let json = completed(&written);
            config::parse(&json, &env).map_err(Failure::Mistakes)?;
            print_lines("warning: ", config::warnings(&json, &env));
            let mut verdict = String::from("valid");
            if json != written {
                verdict += " for `adopt`, which fills in `ledger.cluster` and `forward.cluster`";
            }
            if needs_env.get() {
                verdict +=
                    ", provided that Envoy passes in the variables named by `*_env` settings";
            }
            Ok(verdict)
        }
        Command::Explain { file, method, path, host } => {
            let json = completed(&read(&file, config::MAX_BYTES)?);
            let Role::Filter(config) =
                config::parse(&json, &any_variable).map_err(Failure::Mistakes)?
            else {
                return Err(Failure::Cannot("this configures a gate, which has no routes".into()));
            };
            let host = host.unwrap_or_default();
            pretty(&explain::request(&config, &json, &any_variable, &method, &host, &path))
        }
        Command::Preset { name } => pretty(&presets::get(&name.to_ascii_lowercase())),
        Command::Schema => pretty(&schema::document()),
    }
}

fn adopt(
    files: &Files,
    options: &adopt::Options,
    out_dir: Option<&Path>,
) -> Result<String, Failure> {
    let adopted = adopt::run(&files.read()?, options, |cause| files.unreadable(cause))?;
    let result = files.parse(&adopted.texts)?;
    let report = doctor::examine(&result).map_err(|cause| files.unreadable(&cause))?;
    let output = match out_dir {
        Some(folder) => {
            files.write(folder, &adopted.texts)?;
            String::new()
        }
        None => adopted.texts.concat(),
    };
    print_lines("", adopted.edits);
    print_lines("note: ", adopted.notes);
    print_lines("", report.error_lines());
    eprintln!("In the result, doctor finds {}", report.summary());
    print_lines("callers: ", adopted.callers);
    if report.errors() == 0 { Ok(output) } else { Err(Failure::Unsafe(output)) }
}

/// The settings as they are if the filter takes them so, and otherwise as `adopt` would complete them.
fn completed(json: &[u8]) -> Vec<u8> {
    let Err(mistakes) = config::parse(json, &any_variable) else { return json.into() };
    match adopt::with_clusters(json) {
        // A gate takes no settings, so names of clusters would only add to its mistakes.
        Some(filled)
            if config::parse(&filled, &any_variable)
                .err()
                .is_none_or(|it| it.len() <= mistakes.len()) =>
        {
            filled
        }
        _ => json.into(),
    }
}

fn request_path(text: &str) -> Result<String, &'static str> {
    let fix = "start the path with '/', and give the host with --host";
    if text.starts_with('/') { Ok(text.to_owned()) } else { Err(fix) }
}

fn pretty(value: &impl Serialize) -> Result<String, Failure> {
    serde_json::to_string_pretty(value).map_err(|error| Failure::Cannot(error.to_string()))
}
