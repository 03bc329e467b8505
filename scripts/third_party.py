"""Prints the licences of the crates in the shipped programs, each distinct text once."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

SHIPPED = [
    "-p ledger-service -p idempotency-proxy -p config-tool -p demo-orders",
    "-p idempotency-filter --target wasm32-wasip1",
]
NOTICES = ("license", "licence", "copying", "copyright", "notice")


def cargo(arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments.split(), "--locked"], text=True)


def main() -> None:
    trees = "".join(cargo(f"tree --edges normal --prefix none {it}") for it in SHIPPED)
    shipped = {" ".join(line.split()[:2]) for line in trees.splitlines()}
    crates_by_text = defaultdict(list)
    for package in json.loads(cargo("metadata --format-version 1"))["packages"]:
        crate = f"{package['name']} v{package['version']}"
        if package["source"] and crate in shipped:
            print(f"{crate}: {package['license']}")
            # A crate that builds a C library keeps that library's licence in its folder.
            root = Path(package["manifest_path"]).parent
            for path in sorted([*root.glob("*"), *root.glob("*/*")]):
                if path.is_file() and path.name.lower().startswith(NOTICES):
                    crates_by_text[path.read_text("utf-8", "replace").strip()].append(crate)
    for text, crates in crates_by_text.items():
        print(f"\n{'=' * 80}\n{', '.join(dict.fromkeys(crates))}\n\n{text}")


if __name__ == "__main__":
    main()
