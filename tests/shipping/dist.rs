//! The archive, the filter's image and the installed programs, each doing the main job outside the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use e2e::paths;
use serde_json::Value;
use testkit::{Process, Scratch, Signal, free_port};

use crate::{demo, output};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The archive of `make dist`, unpacked and verified.
struct Unpacked {
    root: PathBuf,
    folder: Scratch,
}

impl Unpacked {
    fn new() -> Self {
        let name = std::env::var("ARCHIVE").expect("run this with `make test-dist`");
        let (dist, folder) = (paths::repository("dist"), Scratch::new());
        verify(&dist, &format!("{name}.tar.gz.sha256"));
        let archive = dist.join(format!("{name}.tar.gz"));
        output(Command::new("tar").arg("-xzf").arg(archive).current_dir(folder.path()));
        let root = folder.path().join(name);
        verify(&root, "SHA256SUMS");
        Self { root, folder }
    }

    fn replace(&self, file: &str, with: &Path) {
        fs::remove_file(self.root.join(file)).unwrap();
        fs::copy(with, self.root.join(file)).unwrap();
    }

    fn does_the_main_job(&self) {
        let mut run = Command::new(self.root.join("scripts/run"));
        let (port, proxy) = (free_port(), free_port());
        run.current_dir("/").env("ENVOY", paths::envoy()).env("PORT", port.to_string());
        run.env("PROXY_PORT", proxy.to_string());
        for name in ["BACKEND", "ENVOY_ADMIN", "LEDGER", "LEDGER_ADMIN", "PROXY_ADMIN"] {
            run.env(format!("{name}_PORT"), free_port().to_string());
        }
        let mut run = Process::spawn_ending_with("scripts/run", &mut run, Signal::TERM);
        run.wait_until("listen", |run| run.log().contains("Envoy is listening"));
        demo::does_the_main_job(port, port);
        demo::does_the_main_job(proxy, proxy);
        demo::streams(proxy);
    }
}

fn verify(folder: &Path, checksums: &str) {
    output(Command::new("sha256sum").args(["--check", checksums]).current_dir(folder));
}

#[test]
#[ignore = "run by `make test-dist`"]
fn the_archive_runs_outside_the_checkout() {
    let archive = Unpacked::new();
    archive.does_the_main_job();
    let mut check = Command::new(archive.root.join("dist/idempotency-config"));
    check.args(["check", "envoy/examples/webhooks.json"]).current_dir(&archive.root);
    assert!(output(&mut check).starts_with("valid"));
    let notices = fs::read_to_string(archive.root.join("THIRD-PARTY.txt")).unwrap();
    for name in ["proxy-wasm", "tokio", "jsonwebtoken"] {
        assert!(notices.contains(&format!("\n{name} v")), "{name}");
    }
    assert!(notices.contains("Daan Leijen"), "the licence of mimalloc's C code is missing");
}

/// crane is built on the library that Istio's agent pulls with.
#[test]
#[ignore = "run by `make test-dist`"]
fn the_filters_image_runs_after_a_push_and_a_pull() {
    let (archive, port) = (Unpacked::new(), free_port());
    let crane = |arguments: &[&str]| {
        output(Command::new("crane").args(arguments).current_dir(&archive.root))
    };
    let mut serve = Command::new("crane");
    serve.args(["registry", "serve", "--address", &format!("127.0.0.1:{port}")]);
    let mut registry = Process::spawn("the registry", &mut serve);
    registry.wait_for_port(port);
    let image = format!("127.0.0.1:{port}/idempotency-filter:{VERSION}");
    crane(&["push", "dist/filter-image", &image]);
    crane(&["validate", "--remote", &image]);

    // What Istio's pkg/wasm/imagefetcher.go requires.
    let manifest: Value = serde_json::from_str(&crane(&["manifest", &image])).unwrap();
    assert_eq!(manifest["mediaType"], "application/vnd.oci.image.manifest.v1+json");
    assert_eq!(manifest["layers"].as_array().unwrap().len(), 1);
    assert_eq!(manifest["layers"][0]["mediaType"], "application/vnd.oci.image.layer.v1.tar+gzip");

    crane(&["export", &image, "pulled.tar"]);
    output(Command::new("tar").args(["-xf", "pulled.tar"]).current_dir(&archive.root));
    archive.replace("dist/idempotency_filter.wasm", &archive.root.join("plugin.wasm"));
    archive.does_the_main_job();
}

#[test]
#[ignore = "run by `make test-dist`"]
fn a_ledger_and_a_proxy_from_cargo_install_do_the_main_job() {
    let archive = Unpacked::new();
    // A repository of the files as they are now, whether or not they are committed.
    let source = Path::new(env!("CARGO_TARGET_TMPDIR")).join("snapshot.git");
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]);
        git.args(["-c", "commit.gpgsign=false", "--git-dir"]).arg(&source);
        output(git.args(["--work-tree", "."]).args(arguments).current_dir(paths::repository("")))
    };
    git(&["init"]);
    git(&["add", "--all"]);
    git(&["commit", "--allow-empty", "--message", "Snapshot"]);

    let mut install = Command::new(env!("CARGO"));
    install.args(["install", "--locked", "ledger-service", "idempotency-proxy", "--git"]);
    install.arg(format!("file://{}", source.display())).arg("--root").arg(archive.folder.path());
    // Both only reuse what is already compiled.
    install.args(["--debug", "--target-dir"]).arg(paths::programs().parent().unwrap());
    output(install.current_dir(paths::repository("")));

    for name in ["idempotency-ledger", "idempotency-proxy"] {
        archive.replace(&format!("dist/{name}"), &archive.folder.path().join("bin").join(name));
    }
    archive.does_the_main_job();
}
