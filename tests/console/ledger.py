"""A real ledger process, and short ways to leave records in it."""

import hashlib
import json
import os
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[2]
BIN_DIR = Path(os.environ.get("BIN_DIR", REPOSITORY / "target/debug"))

FILTER_TOKEN = "hush-filter"
OPERATOR_TOKEN = "hush-operator"
VIEWER_TOKEN = "hush-viewer"

# How long anything may take before a test gives up. It allows for a heavily loaded machine.
DEADLINE_SECONDS = 60

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)


def record_id(key: str) -> str:
    return "default:" + hashlib.sha256(f"record of {key}".encode()).hexdigest()


class Ledger:
    """The operator's token has the name `on-call`. With `is_open`, the records need no token."""

    def __init__(self, store: str = "memory", is_open: bool = False) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="idempotency-")
        self.log, names = Path(self.folder.name, "log"), Path(self.folder.name, "operators")
        names.write_text(f"on-call {OPERATOR_TOKEN}")
        tokens = [f"--operator-token-file={names}", f"--viewer-token={VIEWER_TOKEN}"]
        flags = ["--allow-unauthenticated-operators"] if is_open else tokens
        flags += ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", "--store-timeout=60s"]
        flags += [f"--token={FILTER_TOKEN}", f"--store={store}"]
        with self.log.open("w") as log:
            program = BIN_DIR / "idempotency-ledger"
            self.process = subprocess.Popen([program, "serve", *flags], stderr=log, env={})
        wait_for("the ledger", lambda: self.events("listening") or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        [listening] = self.events("listening")
        self.api = f"http://{listening['listen']}/v1/"
        self.console = f"http://{listening['admin_listen']}/"

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.folder.cleanup()

    def events(self, message: str) -> list[dict[str, Any]]:
        """The whole lines of the log that have this message."""
        lines = self.log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"message":"{message}"' in line]

    def call(self, operation: str, key: str, owner: int = 1, **fields: Any) -> dict[str, Any]:
        """Calls an operation, as a filter would, on the record of `key`."""
        fields["record"] = record_id(key)
        if operation != "check":
            fields["token"] = f"{owner:032x}"
        headers = {"Authorization": f"Bearer {FILTER_TOKEN}"}
        request = urllib.request.Request(self.api + operation, json.dumps(fields).encode(), headers)
        with DIRECT.open(request, timeout=DEADLINE_SECONDS) as reply:
            return dict(json.load(reply))

    def state(self, key: str) -> str:
        return str(self.call("check", key)["outcome"])

    def reserve(self, key: str, owner: int = 1, **notes: Any) -> None:
        usual = {
            "key_hash": hashlib.sha256(key.encode()).hexdigest()[:32],
            "route": "POST /orders",
            "request_id": f"request-{key}",
            "lease": "1h",
        }
        assert self.call("reserve", key, owner, **(usual | notes))["outcome"] == "won"

    def lose(self, key: str, owner: int = 1, cause: str = "status 502", **notes: Any) -> None:
        self.reserve(key, owner, **notes)
        self.call("abandon", key, owner, cause=cause)

    def store(self, key: str, response: dict[str, Any], **notes: Any) -> None:
        self.reserve(key, **notes)
        self.call("complete", key, response={"status": 201} | response)
