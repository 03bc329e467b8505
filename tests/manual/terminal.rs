//! A reader's shell, in an empty folder and with free ports in place of the manual's.

use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use e2e::paths;
use testkit::{Process, Scratch, free_port};

/// The ports of the ledger's two listeners, Envoy's two, the backend and Redis.
const PORTS: [u16; 6] = [7070, 7071, 8080, 9901, 8081, 6379];

pub struct Terminal {
    /// What was started with `&`. It ends before its folder goes.
    jobs: Vec<Process>,
    pub folder: Scratch,
    variables: BTreeMap<String, String>,
    ports: BTreeMap<u16, u16>,
}

impl Terminal {
    pub fn new() -> Self {
        let (folder, ports) = (Scratch::new(), BTreeMap::from(PORTS.map(|it| (it, free_port()))));
        for name in ["dist", "envoy"] {
            symlink(paths::repository(name), folder.path().join(name)).unwrap();
        }
        let bin = folder.path().join("bin");
        std::fs::create_dir(&bin).unwrap();
        let system = std::env::var("PATH").unwrap();
        let variables = [
            ("PATH", format!("{}:{}:{system}", bin.display(), paths::programs().display())),
            ("HOME", folder.path().display().to_string()),
            ("IDEMPOTENCY_LEDGER_LISTEN", format!("127.0.0.1:{}", ports[&7070])),
            ("IDEMPOTENCY_LEDGER_ADMIN_LISTEN", format!("127.0.0.1:{}", ports[&7071])),
        ];
        let variables = variables.map(|(name, value)| (name.to_owned(), value)).into();
        Self { jobs: Vec::new(), folder, variables, ports }
    }

    /// The port that takes the place of one in the manual.
    pub fn port(&self, in_the_manual: u16) -> u16 {
        self.ports[&in_the_manual]
    }

    /// Puts a shell script on the `PATH`.
    pub fn install(&self, name: &str, script: &str) {
        let file = self.folder.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(file, PermissionsExt::from_mode(0o700)).unwrap();
    }

    pub fn with_free_ports(&self, text: &str) -> String {
        let words = text.split_inclusive(|it: char| !it.is_ascii_digit()).map(|word| {
            let digits = word.trim_end_matches(|it: char| !it.is_ascii_digit());
            match digits.parse().ok().and_then(|port| self.ports.get(&port)) {
                Some(free) => format!("{free}{}", &word[digits.len()..]),
                None => word.to_owned(),
            }
        });
        words.collect()
    }

    /// Types each line, which must succeed, and returns what they print.
    #[track_caller]
    pub fn run(&mut self, block: &str) -> String {
        let mut printed = String::new();
        for line in self.with_free_ports(block).replace("\\\n", "").lines() {
            if let Some(job) = line.strip_suffix(" &") {
                self.jobs.push(Process::spawn(job, &mut self.shell(&format!("exec env {job}"))));
            } else if line.starts_with("export ") {
                let all = self.output(&format!("{line}; env -0"));
                let all = all.split('\0').filter_map(|it| it.split_once('='));
                self.variables.extend(all.map(|(name, value)| (name.into(), value.into())));
            } else {
                printed += &self.output(line);
            }
        }
        printed
    }

    /// Waits until the latest job answers this path with 200.
    #[track_caller]
    pub fn wait_for(&mut self, port: u16, path: &str) {
        let probe = e2e::Request::new(self.port(port), "GET", path);
        self.latest_job().wait_until(path, |_| probe.try_send().is_ok_and(|it| it.status == 200));
    }

    pub fn latest_job(&mut self) -> &mut Process {
        self.jobs.last_mut().expect("a job was started")
    }

    fn shell(&self, line: &str) -> Command {
        let mut bash = Command::new("bash");
        bash.args(["--norc", "-euo", "pipefail", "-c", line]).current_dir(self.folder.path());
        bash.env_clear().envs(&self.variables);
        bash
    }

    #[track_caller]
    fn output(&self, line: &str) -> String {
        let output = self.shell(line).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{line}\n{printed}{errors}");
        printed
    }
}
