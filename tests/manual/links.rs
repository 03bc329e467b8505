//! Every link, anchor and file name in the manual, and every one that a program, chart or alert gives.
//! Links to other sites are not fetched.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use e2e::manual::Page;
use e2e::paths;

/// The path and text of each text file that is not ignored.
fn files() -> Vec<(String, String)> {
    let mut git = Command::new("git");
    git.args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
    let output = git.current_dir(paths::repository("")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let read =
        |name: &str| Some((name.into(), std::fs::read_to_string(paths::repository(name)).ok()?));
    String::from_utf8(output.stdout).unwrap().split('\0').filter_map(read).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Page) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    for line in page.prose.lines().filter(|line| line.starts_with('#')) {
        let heading = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        let slug = heading.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "");
        let mut names = [slug.clone()].into_iter().chain((1..).map(|it| format!("{slug}-{it}")));
        anchors.insert(names.find(|name| !anchors.contains(name)).unwrap());
    }
    anchors
}

/// Whether `target`, which may have an anchor, exists relative to a folder of the repository.
fn exists(folder: &Path, target: &str) -> bool {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let file = folder.join(file);
    let file = file.to_str().unwrap();
    paths::repository(file).exists()
        && (anchor.is_empty() || anchors(&Page::read(file)).contains(anchor))
}

fn links(page: &Page) -> Vec<&str> {
    let outside_code = page.prose.split('`').step_by(2);
    let after_text = outside_code.flat_map(|text| text.split("](").skip(1));
    after_text.map(|rest| rest.split(')').next().unwrap()).collect()
}

/// The words of a text that name a page, or one of the files that we ship.
fn file_names(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && !"/.#-_:".contains(it));
    words.map(|word| word.trim_end_matches(['.', ':'])).filter(|word| {
        let file = word.split('#').next().unwrap();
        let Some((stem, extension)) = file.rsplit_once('.') else { return false };
        let is_page = extension == "md" && stem.ends_with(char::is_alphanumeric);
        let is_shipped = ["envoy/", "monitoring/"].iter().any(|it| file.starts_with(it))
            && ["yaml", "yml", "json", "tpl"].contains(&extension);
        !file.contains(':') && (is_page || is_shipped)
    })
}

#[test]
fn every_link_in_a_page_leads_to_a_file_and_a_heading() {
    let (mut checked, mut broken) = (0, Vec::new());
    for (name, text) in files().iter().filter(|(name, _)| name.ends_with(".md")) {
        let (page, path) = (Page::parse(text), Path::new(name));
        for link in links(&page).into_iter().filter(|link| !link.starts_with("https://")) {
            let own = if link.starts_with('#') {
                path.file_name().unwrap().to_str().unwrap()
            } else {
                ""
            };
            checked += 1;
            if !exists(path.parent().unwrap(), &format!("{own}{link}")) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(checked > 100 && broken.is_empty(), "of {checked} links: {broken:#?}");
}

/// That covers messages, `doctor`'s fixes, the alerts, the charts and comments.
#[test]
fn every_page_and_shipped_file_that_any_file_names_exists() {
    // The changelog names files that are gone, and so do the tests of upgrades.
    let is_exempt = |name: &str| {
        ["CHANGELOG.md", "tests/manual/links.rs", "tests/envoy/upgrade"]
            .iter()
            .any(|it| name.starts_with(it))
    };
    let (mut checked, mut broken) = (0, Vec::new());
    for (name, text) in files().iter().filter(|(name, _)| !is_exempt(name)) {
        // A setting's text has links that are relative to the reference page.
        let folders = [Path::new(""), Path::new("docs"), Path::new(name).parent().unwrap()];
        for target in file_names(text) {
            checked += 1;
            if !folders.iter().any(|folder| exists(folder, target)) {
                broken.push(format!("{name}: {target}"));
            }
        }
    }
    assert!(checked > 100 && broken.is_empty(), "of {checked} names: {broken:#?}");
}

#[test]
fn a_broken_link_is_noticed() {
    let page = Page::parse(
        "# A `b`, c\n## A b c\n```\n# code\n```\n[`x`](a.md#b) `[y](z)` [two\nlines](#c)",
    );
    assert_eq!(Vec::from_iter(anchors(&page)), ["a-b-c", "a-b-c-1"]);
    assert_eq!(links(&page), ["a.md#b", "#c"]);
    let text = "see docs/a.md#b. Or envoy/c.yaml, not *.md or https://example.com/d.md";
    assert_eq!(Vec::from_iter(file_names(text)), ["docs/a.md#b", "envoy/c.yaml"]);
    let found =
        ["ledger.md#flags", "ledger.md#flag", "ledgers.md"].map(|it| exists("docs".as_ref(), it));
    assert_eq!(found, [true, false, false]);
}

#[test]
fn the_manual_says_what_to_do_about_each_alert_and_no_other() {
    let rules = std::fs::read_to_string(paths::repository("monitoring/alerts.yml")).unwrap();
    let alerts = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: "));
    let page = Page::read("docs/operations.md");
    let listed = page.code_spans().filter(|it| it.starts_with("Idempotency") && !it.contains('-'));
    assert_eq!(BTreeSet::from_iter(listed), BTreeSet::from_iter(alerts));
}

#[test]
fn every_make_target_in_the_manual_exists() {
    let makefile = std::fs::read_to_string(paths::repository("Makefile")).unwrap();
    let mut checked = 0;
    for (name, text) in files().iter().filter(|(name, _)| name.ends_with(".md")) {
        let page = Page::parse(text);
        let commands = page.code_spans().chain(page.all("sh").into_iter().flat_map(str::lines));
        for arguments in commands.filter_map(|it| it.strip_prefix("make ")) {
            for target in arguments.split_whitespace().take_while(|it| !it.contains(['=', '#'])) {
                assert!(makefile.contains(&format!("\n{target}:")), "{name}: make {target}");
                checked += 1;
            }
        }
    }
    assert!(checked > 10);
}
