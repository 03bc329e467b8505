#!/usr/bin/env python3
"""Shows that the simulator can fail: plants each bug in tests/simulator/bugs, or each one named, and
expects the checker that the bug's patch names to object.

One build serves all bugs. In a copy of the source, each function that a patch changes gets a second
body with that change, and the variable PLANTED_BUG chooses between them when the simulator starts.
"""

import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The copy has its own build directory, so that no planted bug can reach a real build.
SOURCE = ROOT / "target/planted/source"
TARGET = ROOT / "target/planted/target"
# A bug that is not caught within this many requests counts as missed.
REQUESTS = 300_000
# A run stops at its first failing seed, where only other checkers may object. This many are tried.
FAILING_SEEDS = 5

PATCH = re.compile(
    r"(.+)\nCaught by: (\w+)\n\n--- a/(.+)\n\+\+\+ .+\n@@ .+\n((?:-.*\n)+)((?:\+.*\n)*)"
)
FUNCTION = re.compile(r"( *)(pub(\(\w+\))? )?fn ")
SWITCH = """if {{
    static IS_PLANTED: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::env::var("PLANTED_BUG").as_deref() == Ok("{name}"));
    *IS_PLANTED
}} {{
{body}
}} else """


@dataclass
class Bug:
    """A patch with one hunk, inside one function. It is found by its text, not by its line."""

    name: str
    summary: str
    checker: str
    file: str
    old: list[str]
    new: list[str]

    @staticmethod
    def read(patch: Path) -> "Bug":
        found = PATCH.fullmatch(patch.read_text())
        if not found:
            sys.exit(f"{patch}: expected a summary, a checker, and one hunk without context")
        summary, checker, file, removed, added = found.groups()
        old = [line[1:] for line in removed.splitlines()]
        new = [line[1:] for line in added.splitlines()]
        return Bug(patch.stem, summary, checker, file, old, new)

    def find(self, lines: list[str]) -> int:
        """Where the lines that it replaces begin."""
        size = len(self.old)
        places = [at for at in range(len(lines)) if lines[at : at + size] == self.old]
        if len(places) != 1:
            sys.exit(f"{self.name}: {self.file} has the lines to replace {len(places)} times")
        return places[0]


def find_body(lines: list[str], bug: Bug) -> tuple[int, int]:
    """The range of the lines inside the function that `bug` changes, as rustfmt lays it out."""
    changed = bug.find(lines)
    for head in range(changed, -1, -1):
        if function := FUNCTION.match(lines[head]):
            opening = next(at for at in range(head, len(lines)) if lines[at].endswith("{"))
            closing = lines.index(function[1] + "}", opening)
            if opening < changed < closing:
                return opening + 1, closing
    sys.exit(f"{bug.name}: the lines that it replaces are not in a function")


def plant(file: Path, bugs: list[Bug]) -> None:
    lines = file.read_text().splitlines()
    by_body: dict[tuple[int, int], list[Bug]] = defaultdict(list)
    for bug in bugs:
        by_body[find_body(lines, bug)].append(bug)
    # From the end of the file, so that the earlier ranges stay right.
    for (start, end), sharing in sorted(by_body.items(), reverse=True):
        body = lines[start:end]
        switches = ""
        for bug in sharing:
            at = bug.find(body)
            changed = body[:at] + bug.new + body[at + len(bug.old) :]
            switches += SWITCH.format(name=bug.name, body="\n".join(changed))
        lines[start:end] = [switches + "{", *body, "}"]
    file.write_text("\n".join(lines) + "\n")


def build(bugs: list[Bug]) -> None:
    shutil.rmtree(SOURCE, ignore_errors=True)
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        (SOURCE / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, SOURCE / name)
    for file in {bug.file for bug in bugs}:
        plant(SOURCE / file, [bug for bug in bugs if bug.file == file])
    settings = {
        "CARGO_TARGET_DIR": str(TARGET),
        "CARGO_PROFILE_DEV_OPT_LEVEL": "1",
        "RUSTFLAGS": "--cap-lints=allow",
    }
    command = ["cargo", "build", "--quiet", "--package", "simulator"]
    subprocess.run(command, cwd=SOURCE, env=os.environ | settings, check=True)


def simulate(arguments: list[str], bug_name: str) -> subprocess.CompletedProcess[str]:
    command = [str(TARGET / "debug/simulate"), *arguments]
    environment = os.environ | {"PLANTED_BUG": bug_name}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def is_caught(bug: Bug) -> bool:
    print(f"{bug.name}: {bug.summary}", flush=True)
    seed = 0
    for _ in range(FAILING_SEEDS):
        run = simulate(["--seed", str(seed), "--requests", str(REQUESTS)], bug.name)
        report = run.stdout + run.stderr
        objection = re.search(rf"^seed (\d+) fails `{bug.checker}`.*", report, re.MULTILINE)
        failure = re.search(r"^seed (\d+) fails", report, re.MULTILINE)
        if objection or not failure:
            break
        seed = int(failure[1]) + 1
    if not objection:
        print(f"the checker '{bug.checker}' missed it:", *report.splitlines()[-3:], sep="\n")
        return False
    print(objection[0])
    if simulate(["--seed", objection[1]], bug_name="").returncode != 0:
        print("that seed fails without the bug too")
        return False
    return True


def main() -> None:
    patches = [Path(name) for name in sys.argv[1:]]
    bugs = [Bug.read(it) for it in patches or sorted(ROOT.glob("tests/simulator/bugs/*.patch"))]
    build(bugs)
    missed = [bug.name for bug in bugs if not is_caught(bug)]
    print(f"planted bugs: {len(bugs) - len(missed)} passed, {len(missed)} failed")
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
