//! The stack of `envoy/compose.yaml`, which `scripts/with-compose` starts. The tests share it, so
//! they run one at a time.

use std::process::Command;

use e2e::{Exchange, Request};
use testkit::wait_for;

use crate::demo::{self, Order};
use crate::output;

const ENVOYS: [&str; 2] = ["envoy-a", "envoy-b"];
const LEDGERS: [&str; 2] = ["ledger-a", "ledger-b"];

fn container(service: &str) -> String {
    let project = std::env::var("COMPOSE_PROJECT_NAME").expect("run this with `make e2e`");
    let label = |name, value| format!("--filter=label=com.docker.compose.{name}={value}");
    let labels = [label("project", &*project), label("service", service)];
    output(Command::new("docker").args(["ps", "--all", "--quiet"]).args(labels))
}

fn docker(action: &[&str], services: &[&str]) -> String {
    output(Command::new("docker").args(action).args(services.iter().map(|it| container(it))))
}

fn port(service: &str) -> u16 {
    let mapping = docker(&["port"], &[service]);
    mapping.rsplit(':').next().unwrap().parse().expect("one published port")
}

fn is_healthy(service: &str) -> bool {
    docker(&["inspect", "--format={{.State.Health.Status}}"], &[service]) == "healthy"
}

/// Waits until both Envoys see both ledgers and the backend, and returns the Envoys' ports.
fn healthy_envoys() -> [u16; 2] {
    ENVOYS.map(|envoy| {
        // Docker's verdict can be older than a restart of the ledgers, so the check runs again.
        let mut check = Command::new("docker");
        check.args(["exec", &container(envoy), "bash", "envoy/compose/healthy"]);
        wait_for(&format!("{envoy} to be healthy"), || {
            (is_healthy(envoy) && check.output().unwrap().status.success()).then_some(())
        });
        port(envoy)
    })
}

#[test]
#[ignore = "run by `make e2e`"]
fn a_retry_through_the_other_envoy_is_a_replay() {
    let [a, b] = healthy_envoys();
    demo::does_the_main_job(a, b);
}

#[test]
#[ignore = "run by `make e2e`"]
fn the_proxys_image_streams_and_shares_its_records_with_the_filter() {
    let ([envoy, _], proxy) = (healthy_envoys(), port("proxy"));
    let health = Request::new(proxy, "GET", "/healthz");
    wait_for("the proxy", || health.try_send().ok().filter(|it| it.status == 200));
    demo::does_the_main_job(proxy, proxy);
    demo::streams(proxy);
    // Envoy adds headers of its own, so only the bodies are alike.
    for (first, retry) in [(proxy, envoy), (envoy, proxy)] {
        let order = Order::taking(0);
        let answer = order.to(first).send().assert_fresh(201);
        assert_eq!(order.to(retry).send().assert_replay(201).body, answer.body);
        assert_eq!(order.executions(proxy), 1);
    }
}

#[test]
#[ignore = "run by `make e2e`"]
fn a_hundred_racers_across_both_envoys_make_one_order() {
    let ports = healthy_envoys();
    let order = Order::taking(0);
    let mut racers: Vec<_> = (0..100).map(|index| order.to(ports[index % 2]).open()).collect();
    racers.iter_mut().for_each(Exchange::send_body);
    let answers = racers.into_iter().map(Exchange::response);
    let (won, lost): (Vec<_>, Vec<_>) = answers.partition(|it| it.status == 201 && !it.is_replay());
    assert_eq!((won.len(), order.executions(ports[0])), (1, 1));
    for answer in lost {
        if answer.is_replay() {
            answer.assert_replay_of(&won[0]);
        } else {
            answer.assert_problem(409, "in-flight");
        }
    }
}

#[test]
#[ignore = "run by `make e2e`"]
fn a_response_outlives_the_death_of_every_envoy_and_ledger_and_the_store() {
    let order = Order::taking(0);
    let first = order.to(healthy_envoys()[0]).send().assert_fresh(201);

    docker(&["kill"], &[&ENVOYS[..], &LEDGERS, &["postgres"]].concat());
    docker(&["start"], &["postgres"]);
    wait_for("PostgreSQL to recover", || is_healthy("postgres").then_some(()));
    docker(&["start"], &[LEDGERS, ENVOYS].concat());

    for port in healthy_envoys() {
        order.to(port).send().assert_replay_of(&first);
        assert_eq!(order.executions(port), 1);
    }
}

#[test]
#[ignore = "run by `make e2e`"]
fn an_order_whose_envoy_died_does_not_run_again() {
    let [a, b] = healthy_envoys();
    let order = Order::taking(60_000);
    let client = order.to(a).start();
    order.wait_until_running(b);
    docker(&["kill"], &["envoy-a"]);
    docker(&["start"], &["envoy-a"]);
    assert!(client.try_response().is_err());

    for port in healthy_envoys() {
        // Which of the two depends on whether the lease has ended.
        let code = order.to(port).send().problem_code();
        assert!(matches!(code.as_deref(), Some("in-flight" | "outcome-unknown")), "{code:?}");
        assert_eq!(order.executions(port), 1);
    }
}

#[test]
#[ignore = "run by `make e2e`"]
fn an_envoy_that_is_stopped_first_finishes_its_orders() {
    let [a, b] = healthy_envoys();
    // Longer than the drain's notice, so that the drain has to wait for it.
    let order = Order::taking(8_000);
    let client = order.to(a).start();
    order.wait_until_running(b);
    docker(&["restart", "--time=90"], &["envoy-a"]);
    let first = client.response().assert_fresh(201);
    order.to(healthy_envoys()[0]).send().assert_replay_of(&first);
}

#[test]
#[ignore = "run by `make e2e`"]
fn restarting_each_ledger_in_turn_fails_no_request() {
    for ledger in LEDGERS {
        let [a, b] = healthy_envoys();
        let restart = std::thread::spawn(move || docker(&["restart", "--time=25"], &[ledger]));
        while !restart.is_finished() {
            let order = Order::taking(50);
            let first = order.to(a).send().assert_fresh(201);
            order.to(b).send().assert_replay_of(&first);
        }
        restart.join().unwrap();
    }
}

#[test]
#[ignore = "run by `make e2e`"]
fn the_stack_is_closed_to_other_machines_and_runs_no_ledger_as_root() {
    healthy_envoys();
    let services = [ENVOYS, LEDGERS, ["backend", "postgres"]].concat();
    let mappings: Vec<_> = services.iter().map(|it| docker(&["port"], &[it])).collect();
    let published: Vec<_> = mappings.iter().flat_map(|it| it.lines()).collect();
    assert_eq!(published.len(), 3, "{published:?}");
    assert!(published.iter().all(|it| it.contains("-> 127.0.0.1:")), "{published:?}");
    assert_eq!(docker(&["inspect", "--format={{.Config.User}}"], &["ledger-a"]), "65532:65532");

    let records = Request::new(port("ledger-a"), "GET", "/v1/records").header("host", "localhost");
    assert_eq!(records.send().status, 401);
}

#[test]
#[ignore = "run by `make e2e`"]
fn the_ledgers_image_does_not_start_without_tokens_and_a_store() {
    let image = docker(&["inspect", "--format={{.Image}}"], &["ledger-a"]);
    let refusal = |flags: &[&str]| {
        let mut run = Command::new("docker");
        let ended = run.args(["run", "--rm", "--network=none", &image, "serve"]).args(flags);
        let ended = ended.output().unwrap();
        assert_eq!(ended.status.code(), Some(1), "{ended:?}");
        String::from_utf8(ended.stderr).unwrap()
    };
    assert!(refusal(&[]).contains("--token"));
    assert!(refusal(&["--token=filters", "--operator-token=operators"]).contains("sqlite"));
}
