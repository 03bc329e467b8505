"""On a million records, each view opens within a second or shows its progress.

It has timed assertions, so only `make test-console-large` runs it.
"""

import re
import sqlite3
import tempfile
import time
from contextlib import closing

from browser import ConsoleTest
from ledger import OPERATOR_TOKEN, Ledger, record_id
from playwright.sync_api import Locator, expect

RECORDS = 1_000_000
UNKNOWN = 5_000

# Copies the record with the status ?1, each time with an id and a key's hash of its own. In a
# record's detail, the bytes 32 10 come before that hash.
MULTIPLY = """
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?2),
model AS MATERIALIZED (
    SELECT *, instr(detail, x'3210') AS at FROM idempotency_records WHERE status = ?1 LIMIT 1
)
INSERT INTO idempotency_records
SELECT randomblob(32), namespace, revision, status, owner, reserved_at - n, expires_at,
    CAST(substr(detail, 1, at + 1) || randomblob(16) || substr(detail, at + 18) AS BLOB), payload
FROM model, numbers
"""


def fill(path: str) -> None:
    ledger = Ledger(f"sqlite://{path}")
    try:
        ledger.store("paid", {"body": "paid"}, labels={"tenant": "acme"})
        ledger.lose("lost", labels={"tenant": "acme"})
    finally:
        ledger.stop()
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA cache_size = -1000000")
        database.execute(MULTIPLY, [201, RECORDS - UNKNOWN - 2])
        database.execute(MULTIPLY, [102, UNKNOWN - 1])


class LargeStore(ConsoleTest):
    def time_until(self, what: str, shown: Locator, started: float) -> float:
        shown.first.wait_for()
        seconds = time.monotonic() - started
        print(f"{seconds:7.2f} s  {what}")
        return seconds

    def test_each_view_opens_in_a_second_or_shows_its_progress(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="idempotency-")
        self.addCleanup(folder.cleanup)
        fill(f"{folder.name}/ledger.db")
        ledger, page = self.start_ledger(f"sqlite://{folder.name}/ledger.db"), self.page
        ledger.store("needle", {"body": "paid"}, labels={"tenant": "globex"})
        self.sign_in(ledger.console, OPERATOR_TOKEN)
        self.expect_text(f"{UNKNOWN:,}")
        page.get_by_role("link", name="Search").click()
        page.get_by_label("Idempotency key").fill("needle")
        page.keyboard.press("Enter")
        expect(self.rows()).to_have_count(1)

        print()
        text, progress = page.get_by_text, page.get_by_role("progressbar")
        seconds = {}
        for view, address, opened, ended in [
            ("Search by key", page.url.split("#/")[1], text("request-needle"), None),
            ("Overview", "", text("Unknown records", exact=True), None),
            ("Record", f"records/{record_id('needle')}", text("Time line"), None),
            ("Unknown", "unknown", progress, text(f"{UNKNOWN:,} records", exact=True)),
            (
                "Search by label",
                "search?label=tenant=globex",
                progress,
                text("1 record", exact=True),
            ),
        ]:
            page.goto("about:blank")
            started = time.monotonic()
            page.goto(f"{ledger.console}#/{address}")
            seconds[view] = self.time_until(f"{view} has opened", opened, started)
            if view == "Search by label":
                expect(text(re.compile(r"Read [\d,]+ of about 1,000,000 rows"))).to_be_visible()
                self.button("Pause").click()
                self.button("Continue").click()
            if ended:
                page.set_default_timeout(600_000)
                self.time_until(f"{view} has ended", ended, started)
        self.assertEqual({view: it for view, it in seconds.items() if it > 1}, {})
