//! The parts of `docs/istio.md` that need no API server. `make check-istio` runs its other `helm` and
//! `kubectl` commands, but for those that need a pod or a registry.

use e2e::manual::Page;
use e2e::paths;

use crate::terminal::Terminal;

fn terminal(page: &Page) -> Terminal {
    let languages = ["sh", "sh", "yaml", "sh", "sh", "sh", "sh", "yaml", "yaml", "sh"];
    assert_eq!(page.languages(), languages);
    let terminal = Terminal::new();
    terminal.install("helm", &format!("exec '{}' \"$@\"", paths::helm().display()));
    terminal.folder.write("values.yaml", page.all("yaml")[0]);
    terminal
}

/// The page's one command that ends so.
fn command<'a>(page: &'a Page, ending: &str) -> &'a str {
    let lines = page.all("sh").into_iter().flat_map(str::lines);
    let [line] = lines.filter(|line| line.ends_with(ending)).collect::<Vec<_>>()[..] else {
        panic!("not exactly one command ends with {ending}")
    };
    line
}

/// In place of a pod, `kubectl` prints a dump that was taken from one.
#[test]
fn doctor_accepts_the_proxy_before_and_after_the_installation() {
    let page = Page::read("docs/istio.md");
    let mut terminal = terminal(&page);
    for (dump, ending) in [("before-sidecar", "--values values.yaml"), ("sidecar", "doctor -")] {
        let dump = paths::repository(&format!("tests/envoy/istio/dumps/{dump}.json"));
        // The chart gave its pods a shorter drain time then.
        let todays_drain = r#"sed 's/rainDuration":"65s"/rainDuration":"85s"/g'"#;
        terminal.install("kubectl", &format!("{todays_drain} '{}'", dump.display()));
        let report = terminal.run(command(&page, ending));
        assert!(report.contains("0 errors") && report.contains("continue-proxied"), "{report}");
        assert!(!report.contains("cluster-missing"), "{report}");
    }
}

#[test]
fn the_values_render_valid_settings_in_each_place() {
    let page = Page::read("docs/istio.md");
    let mut terminal = terminal(&page);
    let check = command(&page, "check -");
    assert!(terminal.run(check).starts_with("valid"));

    let [_, gateway, waypoint] = page.blocks("yaml");
    for (place, values, rendered) in
        [("gateway", gateway, "x-user"), ("waypoint", waypoint, "canary")]
    {
        terminal.folder.write("values.yaml", values);
        let check = check.replace(" -f ", &format!(" -f envoy/istio/values/{place}.yaml -f "));
        assert!(terminal.run(&check).starts_with("valid"));
        assert!(terminal.run(check.split('|').next().unwrap()).contains(rendered));
    }
}
