//! Runs the console's browser tests, which are in `tests/console/`, beside the other tests.

use std::process::Command;

use e2e::paths;

#[test]
fn it_works_in_a_browser() {
    let mut command = Command::new(paths::repository(".tools/browser/bin/python"));
    command.args(["-m", "unittest", "--verbose"]).current_dir(paths::repository("tests/console"));
    let output = command.env("BIN_DIR", paths::programs()).output();
    let output = output.expect("Playwright is missing: run the tests with `make test`");
    let report = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !report.contains("Ran 0 tests"), "{report}");
}
