"""Other people's text stays text, and another site's page can do nothing."""

import base64
import gzip
import http.server
import re
import threading

from browser import ConsoleTest
from ledger import OPERATOR_TOKEN, VIEWER_TOKEN, record_id
from playwright.sync_api import expect

MARKUP = (
    """"'><img src=x onerror="document.title='hacked'"><script>document.title='hacked'</script>"""
)

# Tries a form's kind of call, a call with the console's header, and a frame.
OTHER_SITE = """async ([address, path]) => {
  const body = '{"executed": true, "reason": "forged"}';
  await fetch(address + path, { method: "POST", mode: "no-cors", body }).catch(() => {});
  const headers = { "x-requested-with": "console" };
  await fetch(address + path, { method: "POST", headers, body }).catch(() => {});
  const frame = Object.assign(document.createElement("iframe"), { src: address });
  await new Promise((loaded) => (frame.onload = loaded, document.body.append(frame)));
}"""

# What a page can try once it has the ledger's origin. It hides as much of the browser as it may.
SAME_ORIGIN = """async (path) => {
  const headers = { "x-requested-with": "console", "accept-language": "", "user-agent": "curl" };
  const hidden = { headers: { ...headers, "sec-fetch-mode": "cors" }, referrerPolicy: "no-referrer" };
  const body = '{"executed": true, "reason": "forged"}';
  const change = await fetch(`${path}/resolve`, { ...hidden, method: "POST", body });
  return [change.status, (await fetch(path, hidden)).status];
}"""


class BlankPage(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<p>Another site</p>")


class Security(ConsoleTest):
    def test_markup_in_a_record_or_a_response_is_shown_as_text_in_every_view(self) -> None:
        ledger, page = self.start_ledger(), self.page
        ledger.lose("lost", cause=MARKUP, route=MARKUP, request_id=MARKUP, labels={"who": MARKUP})
        headers = [{"name": "content-type", "value": "text/html"}, {"name": "x", "value": MARKUP}]
        ledger.store("paid", {"headers": headers, "body": MARKUP})
        self.sign_in(ledger.console, OPERATOR_TOKEN)

        def expect_only_text(heading: str) -> None:
            expect(page.locator("h1")).to_contain_text(heading)
            self.expect_text(MARKUP)
            expect(page.locator("main img, main script")).to_have_count(0)
            self.assertNotEqual(page.title(), "hacked")

        expect_only_text("Overview")
        self.rows().first.get_by_role("link").first.click()
        expect_only_text("Search")
        page.get_by_role("navigation").get_by_role("link", name="Unknown").click()
        expect_only_text("Unknown")
        self.rows().get_by_role("link").click()
        self.button("Resolve…").click()
        page.get_by_label("It ran").check()
        page.get_by_label("How do you know?").fill(MARKUP)
        self.button("Dry run").click()
        self.button("Resolve 1 record").click()
        expect(page.locator(".quote").last).to_have_text(f"Reason {MARKUP}")
        expect_only_text(MARKUP)

        page.goto(f"{ledger.console}#/records/{record_id('paid')}")
        expect(self.button("Show the response")).to_be_visible()
        self.assertEqual(ledger.events("an operator read a response"), [])
        self.button("Show the response").click()
        expect(page.get_by_label("Body")).to_have_text(MARKUP)
        expect_only_text("POST /orders")
        [reading] = ledger.events("an operator read a response")
        self.assertEqual(reading["by"], "on-call")

        # The policy would also stop a mistake in the console's own code.
        attempt = "() => { try { document.body.innerHTML = '<b>' } catch (it) { return it.name } }"
        with page.expect_console_message():
            self.assertEqual(page.evaluate(attempt), "TypeError")
        self.assertIn("TrustedHTML", self.errors.pop())

    def test_a_label_cannot_pass_for_another_tenants(self) -> None:
        ledger = self.start_ledger()
        ledger.lose("forged", labels={"tenant": "\u202eemca"})
        ledger.lose("true", labels={"tenant": "acme"})
        self.sign_in(ledger.console + "#/unknown", VIEWER_TOKEN)
        self.page.get_by_role("link", name=r"tenant \u{202e}emca 1").click()
        expect(self.rows()).to_have_text([re.compile(r"\\u\{202e\}emca.*request-forged")])

    def test_a_body_is_shown_truly_and_within_bounds(self) -> None:
        ledger, page = self.start_ledger(), self.page
        self.sign_in(ledger.console, OPERATOR_TOKEN)
        long_number = b'{"id":12345678901234567891}'
        for key, body, coding, shown, note in [
            ("number", long_number, "identity", long_number.decode(), "27 bytes"),
            ("binary", b"\xff\x00<b>", "gzip", "ff 00 3c 62 3e", "shown in hex"),
            ("packed", gzip.compress("café".encode()), "gzip", "café", "unpacked from gzip"),
            ("bomb", gzip.compress(b"word " * 10_000_000), "gzip", "word word", "first 256.0 KiB"),
        ]:
            headers = [{"name": "content-encoding", "value": coding}]
            ledger.store(key, {"headers": headers, "body_base64": base64.b64encode(body).decode()})
            page.goto(f"{ledger.console}#/records/{record_id(key)}")
            self.button("Show the response").click()
            self.expect_text(note)
            text = page.get_by_label("Body").text_content()
            self.assertTrue(text.startswith(shown) and len(text) <= 256 * 1024, text[:100])

    def test_another_site_can_neither_change_a_record_nor_frame_the_console(self) -> None:
        # Open routes are the worst case.
        ledger, page = self.start_ledger(is_open=True), self.page
        console = ledger.console
        ledger.lose("lost")
        site = http.server.ThreadingHTTPServer(("127.0.0.1", 0), BlankPage)
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        self.addCleanup(site.server_close)
        self.addCleanup(site.shutdown)

        other = page.context.new_page()
        other.goto(f"http://elsewhere.test:{site.server_port}/")
        other.evaluate(OTHER_SITE, [console, f"v1/records/{record_id('lost')}/resolve"])
        self.assertEqual(ledger.state("lost"), "unknown")
        self.assertNotEqual(other.frames[1].url, console)
        metrics = page.request.get(ledger.console + "metrics").text()
        self.assertIn('refusals_total{code="forbidden"} 1\n', metrics)
        other.close()

        page.goto(console + "#/search")
        page.get_by_label("Idempotency key").fill("lost")
        page.keyboard.press("Enter")
        expect(self.rows()).to_contain_text(["request-lost"])

    def test_a_site_whose_name_leads_to_an_open_ledger_can_neither_change_nor_read(self) -> None:
        ledger, page = self.start_ledger(is_open=True), self.page
        ledger.lose("lost")
        page.goto(ledger.console.replace("127.0.0.1", "elsewhere.test"))
        self.expect_text("a browser may call only an IP address or localhost")
        self.assertEqual(page.evaluate(SAME_ORIGIN, f"v1/records/{record_id('lost')}"), [403, 403])
        self.assertEqual(ledger.state("lost"), "unknown")

    def test_with_a_token_any_name_serves_and_signing_out_forgets_the_last_key(self) -> None:
        ledger, page = self.start_ledger(), self.page
        ledger.lose("hush/key")
        self.sign_in(
            ledger.console.replace("127.0.0.1", "ledger.test") + "#/search", OPERATOR_TOKEN
        )
        page.get_by_label("Idempotency key").fill("hush/key")
        page.keyboard.press("Enter")
        expect(self.rows()).to_have_count(1)
        self.button("Sign out").click()
        page.get_by_label("Token").fill(VIEWER_TOKEN)
        page.keyboard.press("Enter")
        expect(page.get_by_label("Idempotency key")).to_have_value(re.compile("^hash:"))
