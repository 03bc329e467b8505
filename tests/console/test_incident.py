"""The runbook's incident, on the demo of `make run`: a real Envoy, filter, backend and ledger."""

import os
import re
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from browser import ConsoleTest
from ledger import BIN_DIR, REPOSITORY, wait_for
from playwright.sync_api import expect

PORTS = ["PORT", "BACKEND_PORT", "ENVOY_ADMIN_PORT", "LEDGER_PORT", "LEDGER_ADMIN_PORT"]
PORTS += ["PROXY_PORT", "PROXY_ADMIN_PORT"]


def claim_port(claims: ExitStack) -> str:
    """Finds a free port, and claims it against the other tests as `tests/kit/src/port.rs` does."""
    for port in range(31_999, 20_000, -1):
        with suppress(OSError):
            claim = claims.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            return str(port)
        claim.close()
    raise OSError("every port is taken")


def output_of(command: str) -> str:
    environment = os.environ | {"no_proxy": "*"}
    shell = ["bash", "-c", command]
    return subprocess.check_output(shell, stderr=subprocess.STDOUT, text=True, env=environment)


class Incident(ConsoleTest):
    def start_demo(self) -> str:
        """Returns what it has printed."""
        folder = tempfile.TemporaryDirectory(prefix="idempotency-")
        self.addCleanup(folder.cleanup)
        printed = Path(folder.name, "printed")
        claims = ExitStack()
        self.addCleanup(claims.close)
        ports = {name: claim_port(claims) for name in PORTS}
        settings = os.environ | ports | {"BIN_DIR": str(BIN_DIR), "RUN_DIR": folder.name}
        with printed.open("w") as out:
            demo = subprocess.Popen(
                REPOSITORY / "scripts/run", stdout=out, stderr=out, env=settings
            )
        self.addCleanup(demo.wait)
        self.addCleanup(demo.terminate)
        wait_for("the demo", lambda: "Ctrl-C" in printed.read_text() or demo.poll() is not None)
        self.assertIsNone(demo.poll(), printed.read_text())
        return printed.read_text()

    def test_from_the_customers_key_to_the_response_that_the_retry_got(self) -> None:
        printed, page = self.start_demo(), self.page
        [(address, token)] = re.findall(r"console is at (\S+), .* its token: (.*)", printed)
        [(retry, key)] = re.findall(r"(curl .*Key: (\S+-lost)'.*)", printed)
        self.assertIn("outcome-unknown", output_of(retry))

        self.sign_in(address, output_of(token).strip())
        expect(self.rows().get_by_role("link", name="1 unknown record")).to_be_visible()
        page.get_by_role("link", name="Search").click()
        page.get_by_label("Idempotency key").fill(f' "{key}" ')
        self.button("Search").click()
        expect(self.rows()).to_contain_text([re.compile("Unknown.*POST.*tenant acme")])
        self.assertEqual([url for url in self.urls if key in url], [])
        link_to_the_search = page.url

        self.rows().get_by_role("link").click()
        self.expect_text("Nobody knows whether this request ran.")
        self.expect_text("The connection to the backend broke")
        self.button("Resolve…").click()
        page.get_by_label("It did not run").check()
        page.get_by_label("How do you know?").fill("the backend has no mug")
        expect(self.button("Resolve")).to_be_disabled()
        self.button("Dry run").click()
        self.expect_text("1 record would be resolved")
        self.assertIn("outcome-unknown", output_of(retry))
        self.button("Resolve 1 record").click()
        self.expect_text("Resolved 1 record. The next retry runs.")
        self.expect_text("There is no record with this id")

        self.assertIn('{"id":1,"item":"mug"}', output_of(retry))
        page.goto(link_to_the_search)
        page.reload()
        self.rows().get_by_role("link").click()
        self.expect_text("The backend answered 201")
        self.button("Show the response").click()
        expect(page.get_by_label("Body")).to_have_text('{ "id": 1, "item": "mug" }')
