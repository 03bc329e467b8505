"""Each view, as a viewer and as an operator."""

import hashlib
import re

from browser import ConsoleTest
from ledger import OPERATOR_TOKEN, VIEWER_TOKEN, record_id
from playwright.sync_api import Locator, Route, expect


class Views(ConsoleTest):
    def test_signing_in_keeps_the_link_and_signing_out_forgets_the_token(self) -> None:
        ledger, page = self.start_ledger(), self.page
        page.goto(ledger.console + "#/unknown")
        page.get_by_label("Token").fill("hush-wrong")
        self.button("Sign in").click()
        expect(page.get_by_role("alert")).to_have_text("The ledger does not take that token.")
        page.get_by_label("Token").fill(f" {OPERATOR_TOKEN} ")
        self.button("Sign in").click()
        self.expect_text("Nothing to settle")
        self.button("Sign out").click()
        expect(page.get_by_label("Token")).to_be_focused()
        self.assertEqual(page.evaluate("sessionStorage.length + localStorage.length"), 0)

    def test_the_overview_follows_each_route_and_says_when_the_ledger_has_gone(self) -> None:
        ledger, page = self.start_ledger(), self.page
        page.clock.install()
        self.sign_in(ledger.console, VIEWER_TOKEN)
        self.expect_text("No traffic yet")
        ledger.store("paid", {"body": "paid"})
        for fingerprint in ["", "", "ff"]:
            ledger.call("reserve", "paid", 2, route="POST /orders", fingerprint=fingerprint)
        ledger.lose("lost", route="POST /refunds")
        page.clock.fast_forward(5000)
        # The figures are first attempts, replays, conflicts and unknown records.
        figures = self.rows().locator(".trend > span, .end")
        expect(figures).to_have_text(["1", "0", "0", "1", "1", "2", "1", "0"])
        expect(self.rows()).to_contain_text(["POST /refunds", "POST /orders"])
        ledger.stop()
        page.clock.fast_forward(5000)
        expect(page.get_by_role("alert")).to_contain_text("The ledger does not answer.")

    def test_each_field_of_the_search_finds_its_record(self) -> None:
        ledger, page = self.start_ledger(), self.page
        caller = hashlib.sha256(b"user:shop:42").hexdigest()[:32]
        ledger.store("a", {"body": "paid"}, caller=caller)
        ledger.lose("b", labels={"tenant": "a&b=c"})
        ledger.reserve("c", route="POST /orders/{id}/refunds")
        self.sign_in(ledger.console + "#/search", VIEWER_TOKEN)
        for field, text, keys in [
            ("Record id", record_id("a").removeprefix("default:"), "a"),
            ("Caller", "user:shop:42", "a"),
            ("Label", "tenant=a&b=c", "b"),
            ("Request id", " request-c ", "c"),
            ("Newer than", "1h", "bca"),
            ("Route", "/orders/{id}/refunds", "c"),
            ("Older than", "1h", ""),
        ]:
            page.goto(ledger.console + "#/search")
            self.expect_text("Start from what the customer has")
            page.get_by_label(field).fill(text)
            page.keyboard.press("Enter")
            expect(self.rows().locator("code")).to_have_text([f"request-{key}" for key in keys])
        self.expect_text("The request may have run all the same.")

        page.get_by_label("Older than").fill("soon")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("must be a duration such as 30s")
        page.get_by_label("Older than").clear()
        page.get_by_label("State").select_option("In flight")
        self.button("Search").click()
        self.rows().get_by_role("link").click()
        self.expect_text("The request is running.")
        ledger.call("complete", "c", response={"status": 204})
        self.expect_text("The request ran, and its response is not stored.")

    def test_a_viewer_sees_no_way_to_change_anything_or_to_read_a_response(self) -> None:
        ledger, page = self.start_ledger(), self.page
        ledger.lose("lost")
        ledger.store("paid", {"body": "paid"})
        self.sign_in(ledger.console, VIEWER_TOKEN)
        for view, text in [
            ("unknown", "request-lost"),
            (f"records/{record_id('lost')}", "Nobody knows"),
            (f"records/{record_id('paid')}", "Only an operator can read it."),
        ]:
            page.goto(f"{ledger.console}#/{view}")
            self.expect_text(text)
            controls = page.locator("main").locator("button:visible, input")
            self.assertLessEqual(set(controls.all_inner_texts()), {"Refresh", "Copy"})

    def test_many_are_resolved_at_once_except_one_whose_attempt_has_changed(self) -> None:
        ledger, page = self.start_ledger(), self.page
        ledger.lose("other", labels={"tenant": "globex"})
        # They take two calls, and more than one screen.
        for number in range(520):
            ledger.lose(f"k{number}", labels={"tenant": "acme"})
        self.sign_in(ledger.console + "#/unknown", OPERATOR_TOKEN)
        expect(self.rows().first).to_contain_text("request-other")
        page.get_by_role("link", name="tenant acme 520").click()
        self.expect_text("520 records")
        self.button("Show more (470 left)").click()
        expect(self.rows()).to_have_count(100)
        page.get_by_label("Select all records").check()
        self.button("Resolve 520 records…").click()
        page.get_by_label("It did not run").check()
        page.get_by_label("How do you know?").fill("incident")
        self.button("Dry run").click()
        expect(self.button("Resolve 520 records")).to_be_enabled()
        page.get_by_label("How do you know?").fill("incident 7")
        expect(self.button("Resolve")).to_be_disabled()
        self.button("Dry run").click()
        self.expect_text("520 records would be resolved")

        ledger.call("release", "k7")
        ledger.lose("k7", owner=2, labels={"tenant": "acme"})
        self.button("Resolve 520 records").click()
        self.expect_text("Resolved 519 records.")
        self.expect_text("which is not the attempt that was judged")
        self.button("Close").click()
        expect(self.rows()).to_contain_text(["request-k7"])
        states = [ledger.state(key) for key in ["k0", "k519", "k7", "other"]]
        self.assertEqual(states, ["absent", "absent", "unknown", "unknown"])
        changes = ledger.events("an operator changed a record")
        self.assertEqual(
            [(it["by"], it["reason"]) for it in changes], [("on-call", "incident 7")] * 519
        )

    def test_a_write_whose_dialog_has_gone_still_reports_its_refusals(self) -> None:
        ledger, page = self.start_ledger(), self.page
        ledger.lose("lost")
        ledger.lose("found")
        self.sign_in(ledger.console, OPERATOR_TOKEN)
        page.get_by_role("navigation").get_by_role("link", name="Unknown").click()
        page.get_by_label("Select all records").check()
        self.button("Resolve 2 records…").click()
        page.get_by_label("It did not run").check()
        page.get_by_label("How do you know?").fill("incident")
        self.button("Dry run").click()
        self.expect_text("2 records would be resolved")
        ledger.call("complete", "found", response={"status": 201})

        held: list[Route] = []
        page.route("**/v1/changes", lambda route: held.append(route))
        self.button("Resolve 2 records").click()
        page.go_back()
        expect(page.locator("h1")).to_have_text("Overview")
        held.pop().continue_()
        self.expect_text("Resolved 1 of 2 records.")

    def test_a_malformed_record_id_is_shown_with_its_fault(self) -> None:
        self.sign_in(self.start_ledger().console + "#/records/default:cut-sh", VIEWER_TOKEN)
        expect(self.page.get_by_role("alert")).to_contain_text("64 hex digits")
        self.expect_text("default:cut-sh")
        expect(self.button("Try again")).to_have_count(0)

    def test_a_phone_shows_each_routes_unknown_records_and_every_button(self) -> None:
        ledger, page = self.start_ledger(), self.page
        page.set_viewport_size({"width": 340, "height": 1400})
        ledger.lose("lost", route="POST /orders/{id}/refunds/{refund}/reversals")
        self.sign_in(ledger.console, OPERATOR_TOKEN)
        count = self.rows().get_by_role("link", name="1 unknown record")
        expect(count).to_be_in_viewport(ratio=1)
        page.goto(f"{ledger.console}#/records/{record_id('lost')}")
        self.button("Resolve…").click()
        page.get_by_label("It did not run").check()
        page.get_by_label("How do you know?").fill("incident")
        self.button("Dry run").click()
        for name in ["Resolve 1 record", "Cancel"]:
            expect(self.button(name)).to_be_in_viewport(ratio=1)

    def test_the_form_takes_no_body_for_a_204(self) -> None:
        ledger, page = self.start_ledger(), self.page
        ledger.lose("a")
        self.sign_in(ledger.console + "#/unknown", OPERATOR_TOKEN)
        page.get_by_label("Select all records").check()
        self.button("Resolve 1 record…").click()
        page.get_by_role("radio", name=re.compile("^It ran")).check()
        page.get_by_label("Status").fill("204")
        expect(page.get_by_label("Body")).to_be_disabled()
        page.get_by_label("Status").fill("201")
        expect(page.get_by_label("Body")).to_be_enabled()

    def tab_to(self, target: Locator) -> None:
        expect(target).to_be_visible()
        for _ in range(20):
            if target.evaluate("it => it === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        self.fail(f"Tab does not reach {target}")

    def test_a_record_is_found_and_resolved_with_the_keyboard_alone(self) -> None:
        ledger, page, keyboard = self.start_ledger(), self.page, self.page.keyboard
        ledger.lose("hush/key")
        page.goto(ledger.console)
        expect(page.get_by_label("Token")).to_be_focused()
        keyboard.type(OPERATOR_TOKEN + "\n")
        expect(page).to_have_title(re.compile("Overview"))
        keyboard.press("/")
        expect(page.get_by_label("Idempotency key")).to_be_focused()
        keyboard.type("hush/key\n")
        self.tab_to(self.rows().get_by_role("link"))
        keyboard.press("Enter")
        self.tab_to(self.button("Resolve…"))
        keyboard.press("Enter")
        keyboard.press("Escape")
        expect(self.button("Resolve…")).to_be_focused()
        keyboard.press("Enter")
        keyboard.press("ArrowDown")
        for text in ["201", "application/json", '{"id":42}', "order 42 exists\n"]:
            keyboard.press("Tab")
            keyboard.type(text)
        self.tab_to(self.button("Resolve 1 record"))
        self.assertEqual(ledger.state("hush/key"), "unknown")
        keyboard.press("Enter")
        self.expect_text("It was settled as executed, with status 201")
        self.expect_text("order 42 exists")
        headers = [{"name": "content-type", "value": "application/json"}]
        replay = ledger.call("check", "hush/key")["response"]
        self.assertEqual(replay, {"status": 201, "headers": headers, "body": '{"id":42}'})
