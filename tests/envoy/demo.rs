//! `make run`: the commands that it prints do what it says, and Ctrl-C stops everything.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Command;

use e2e::manual::Page;
use e2e::paths;
use testkit::{Process, Scratch, Signal, free_port, wait_for};

const PORTS: [&str; 7] = [
    "PORT",
    "BACKEND_PORT",
    "ENVOY_ADMIN_PORT",
    "LEDGER_PORT",
    "LEDGER_ADMIN_PORT",
    "PROXY_PORT",
    "PROXY_ADMIN_PORT",
];

fn run(ports: [u16; 7], folder: &Scratch) -> Process {
    // As in a terminal: a process group of its own, which does not ignore Ctrl-C.
    let mut command = Command::new("env");
    command.arg("--default-signal=INT").arg(paths::repository("scripts/run")).process_group(0);
    command.envs(PORTS.into_iter().zip(ports.map(|port| port.to_string())));
    command.env("BIN_DIR", paths::programs()).env("RUN_DIR", folder.path());
    Process::spawn_ending_with("scripts/run", &mut command, Signal::TERM)
}

fn output_of(line: &str) -> String {
    let output = Command::new("sh").args(["-c", line]).env("no_proxy", "*").output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_printed_commands_show_a_replay_a_mismatch_a_recovery_a_lookup_and_a_stream() {
    let (ports, folder) = (PORTS.map(|_| free_port()), Scratch::new());
    let mut demo = run(ports, &folder);
    demo.wait_until("print its commands", |demo| demo.log().contains("Ctrl-C"));
    let printed = demo.log();
    let lines: Vec<_> = printed.lines().filter(|line| line.contains("curl ")).collect();
    let [first, replay, mismatch, timeout, recovery, crash, lookup, list, cut, join, lost] =
        lines[..]
    else {
        panic!("{lines:?}")
    };

    let (book, replayed) = (r#"{"id":1,"item":"book"}"#, "idempotent-replayed: true");
    let output = output_of(first);
    assert!(
        output.contains(" 201 ") && output.contains(book) && !output.contains(replayed),
        "{output}"
    );
    let output = output_of(replay);
    assert!(output.contains(book) && output.contains(replayed), "{output}");
    assert!(output_of(mismatch).contains(" 422 "));
    assert_eq!(output_of(timeout), "");
    let output = wait_for("the slow order", || {
        Some(output_of(recovery)).filter(|output| !output.contains("in-flight"))
    });
    let desk = r#"{"id":2,"item":"desk"}"#;
    assert!(output.contains(desk) && output.contains(replayed), "{output}");
    assert!(output_of(crash).contains("backend-failed"));
    let (output, pen) = (output_of(lookup), r#"{"id":3,"item":"pen"}"#);
    assert!([" 201 ", pen, replayed].iter().all(|it| output.contains(it)), "{output}");
    assert_eq!(output_of(list), format!("[{book},{desk},{pen}]"));
    let keys = printed.lines().find(|line| line.contains(" keys list ")).unwrap();
    assert_eq!(output_of(keys).matches(" completed ").count(), 3);

    let (output, end) = (output_of(cut), "data: order 4 is 100% packed");
    assert!(output.contains("data: order 4 is 0% packed") && !output.contains(end), "{output}");
    let output = output_of(join);
    assert!(output.contains(replayed) && output.contains(end), "{output}");
    assert_eq!(output.matches("data: order 4 ").count(), 11, "{output}");
    assert_eq!(output_of(list).matches("sofa").count(), 1);

    assert!(output_of(lost).contains("outcome-unknown"));
    assert!(output_of(&format!("curl -i 127.0.0.1:{}/v1/records", ports[4])).contains(" 401 "));

    output_of(&format!("kill -s INT -- -{}", demo.pid()));
    assert!(demo.wait().success());
    for port in ports {
        assert!(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err(), "{port} is still open");
    }
}

#[test]
fn the_readme_shows_what_the_demo_answers() {
    let readme = Page::read("README.md");
    assert_eq!(readme.languages(), ["sh", "console"]);
    let (ports, folder) = (PORTS.map(|_| free_port()), Scratch::new());
    let mut demo = run(ports, &folder);
    demo.wait_until("print its commands", |demo| demo.log().contains("Ctrl-C"));

    let [console] = readme.blocks("console");
    let (commands, shown): (Vec<_>, Vec<_>) = console.lines().partition(|it| it.starts_with("$ "));
    let script: String = commands.iter().flat_map(|it| [&it[2..], "; echo\n"]).collect();
    assert!(script.contains("127.0.0.1:8080/"), "{script}");
    let output = output_of(&script.replace(":8080/", &format!(":{}/", ports[0])));
    let is_other_header = |line: &&str| line.contains(": ") && !line.starts_with("idempotent-");
    let printed = output.lines().filter(|line| !line.is_empty() && !is_other_header(line));
    assert_eq!(Vec::from_iter(printed), shown);
}

#[test]
fn a_port_in_use_is_named() {
    let (ports, folder) = (PORTS.map(|_| free_port()), Scratch::new());
    let _taken = TcpListener::bind((Ipv4Addr::LOCALHOST, ports[1])).unwrap();
    let mut demo = run(ports, &folder);
    assert!(!demo.wait().success());
    assert!(demo.log().contains("make run BACKEND_PORT="));
}
