"""One Chromium for all tests, and the checks that hold for every page."""

import atexit
import functools
import shutil
import unittest

from ledger import DEADLINE_SECONDS, Ledger
from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, expect, sync_playwright

expect.set_options(timeout=DEADLINE_SECONDS * 1000)


@functools.cache
def chromium() -> Browser:
    program = shutil.which("chromium")
    assert program, "Chromium is missing: run the tests with `make test-console`"
    playwright = sync_playwright().start()
    atexit.register(playwright.stop)
    # Names under .test lead to loopback without being a secure context, and no other name resolves.
    hosts = "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    flags = ["--no-proxy-server", f"--host-resolver-rules={hosts}"]
    return playwright.chromium.launch(executable_path=program, args=flags)


class ConsoleTest(unittest.TestCase):
    """Fails if a script throws, a page breaks its policy, or a URL holds a secret."""

    def setUp(self) -> None:
        context = chromium().new_context(viewport={"width": 1360, "height": 860})
        self.addCleanup(context.close)
        context.set_default_timeout(DEADLINE_SECONDS * 1000)
        self.page: Page = context.new_page()
        self.errors: list[str] = []
        self.urls: list[str] = []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", self.note_error)
        self.page.on("request", lambda request: self.urls.append(request.url))
        self.page.on("framenavigated", lambda frame: self.urls.append(frame.url))

    def note_error(self, message: ConsoleMessage) -> None:
        # Chromium logs each refusal by the ledger, and that plain HTTP gets no process of its own.
        harmless = ["Failed to load resource", "Cross-Origin-Opener-Policy header has been ignored"]
        if message.type == "error" and not any(it in message.text for it in harmless):
            self.errors.append(message.text)

    def tearDown(self) -> None:
        self.assertEqual(self.errors, [])
        self.assertEqual([url for url in self.urls if "hush" in url], [])

    def start_ledger(self, store: str = "memory", is_open: bool = False) -> Ledger:
        ledger = Ledger(store, is_open)
        self.addCleanup(ledger.stop)
        return ledger

    def sign_in(self, url: str, token: str) -> None:
        self.page.goto(url)
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")
        expect(self.page.get_by_role("navigation")).to_be_visible()

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def rows(self) -> Locator:
        return self.page.locator("tbody tr")

    def expect_text(self, text: str) -> None:
        expect(self.page.get_by_text(text).first).to_be_visible()
