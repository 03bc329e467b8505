"""Installs packages from conda-forge in a folder, on a machine that has no conda.

Usage: conda_install.py FOLDER PACKAGE...
"""

import asyncio
import os
import sys

import rattler


async def install(folder: str, packages: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    # The library's threads may still be running, and would abort a Python that is shutting down.
    os._exit(0)
