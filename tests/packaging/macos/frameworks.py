"""Writes linker stubs for the two frameworks that abide uses. Usage: frameworks.py FOLDER

Apple's SDK may not be copied to Linux. A stub lists only the names that the framework's Rust
bindings declare, so a symbol that is missing from anywhere else still fails the link.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

BINDINGS = {
    "core-foundation-sys": "CoreFoundation",
    "security-framework-sys": "Security",
}
DECLARATION = re.compile(r"pub (?:fn|static(?: mut)?) (\w+)")
STUB = """\
--- !tapi-tbd
tbd-version: 4
targets: [ x86_64-macos, arm64-macos ]
install-name: '/System/Library/Frameworks/{name}.framework/Versions/A/{name}'
exports:
  - targets: [ x86_64-macos, arm64-macos ]
    symbols: [ {symbols} ]
...
"""

command = ["cargo", "metadata", "--locked", "--format-version=1"]
metadata = subprocess.check_output([*command, "--filter-platform=aarch64-apple-darwin"])
for package in json.loads(metadata)["packages"]:
    if name := BINDINGS.get(package["name"]):
        sources = Path(package["manifest_path"]).parent.glob("src/**/*.rs")
        symbols = {
            f"_{found}"
            for path in sources
            for found in DECLARATION.findall(path.read_text())
        }
        folder = Path(sys.argv[1], f"{name}.framework")
        folder.mkdir(parents=True, exist_ok=True)
        stub = STUB.format(name=name, symbols=", ".join(sorted(symbols)))
        (folder / f"{name}.tbd").write_text(stub)
