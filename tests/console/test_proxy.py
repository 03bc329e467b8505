"""The console as `idempotency-proxy --store` serves it."""

import http.server
import json
import sqlite3
import subprocess
import tempfile
import threading
from contextlib import closing

from browser import ConsoleTest
from ledger import BIN_DIR, OPERATOR_TOKEN
from playwright.sync_api import expect


class Service(http.server.BaseHTTPRequestHandler):
    """Answers with the status that the request asks for."""

    def do_POST(self) -> None:
        self.send_response_only(int(self.headers["x-status"]))
        self.send_header("Content-Length", "4")
        self.end_headers()
        self.wfile.write(b"paid")


class InsideTheProxy(ConsoleTest):
    def start_proxy(self, *flags_of_the_store: str) -> tuple[str, str]:
        """Returns the addresses for clients and of the console."""
        service = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Service)
        threading.Thread(target=service.serve_forever, args=[0.01]).start()
        self.addCleanup(service.server_close)
        self.addCleanup(service.shutdown)
        flags = [f"--upstream=http://127.0.0.1:{service.server_port}", *flags_of_the_store]
        flags += ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"]
        flags += [f"--operator-token={OPERATOR_TOKEN}"]
        command = [str(BIN_DIR / "idempotency-proxy"), *flags]
        proxy = self.enterContext(subprocess.Popen(command, stderr=subprocess.PIPE, env={}))
        self.addCleanup(proxy.kill)
        assert proxy.stderr
        listening = json.loads(next(it for it in proxy.stderr if b'"message":"listening"' in it))
        return f"http://{listening['listen']}/", f"http://{listening['admin_listen']}/"

    def test_a_lost_request_is_settled_and_its_retry_is_shown(self) -> None:
        (front, console), page = self.start_proxy("--store=memory"), self.page

        def pay(status: int) -> int:
            headers = {"authorization": "Bearer alice", "idempotency-key": "order-0123456789abcdef"}
            headers["x-status"] = str(status)
            return int(page.request.post(front + "orders", headers=headers).status)

        self.assertEqual([pay(502), pay(201)], [502, 409])
        policy = page.request.get(console).headers["content-security-policy"]
        self.assertIn("default-src 'none'", policy)
        self.sign_in(console, OPERATOR_TOKEN)
        self.expect_text("It takes writes")
        self.rows().get_by_role("link", name="1 unknown record").click()
        self.rows().get_by_role("link").click()
        self.button("Resolve…").click()
        page.get_by_label("It did not run").check()
        page.get_by_label("How do you know?").fill("the service has no such order")
        self.button("Dry run").click()
        self.button("Resolve 1 record").click()
        self.expect_text("There is no record with this id")

        self.assertEqual(pay(201), 201)
        page.reload()
        self.button("Show the response").click()
        expect(page.get_by_label("Body")).to_have_text("paid")

    def test_a_store_that_takes_no_write_shows_here_while_the_proxy_stays_ready(self) -> None:
        file = self.enterContext(tempfile.TemporaryDirectory(prefix="idempotency-")) + "/records"
        _, console = self.start_proxy(f"--store=sqlite://{file}", "--store-timeout=1s")
        with closing(sqlite3.connect(file, timeout=60)) as another_writer:
            another_writer.execute("BEGIN IMMEDIATE")
            self.sign_in(console, OPERATOR_TOKEN)
            self.expect_text("It takes no write")
            self.assertEqual(self.page.request.get(console + "readyz").status, 200)
        self.expect_text("It takes writes")
