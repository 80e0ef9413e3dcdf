"""What GitHub's runner does for a job: it hands each step some files, and reads them after it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from harness import HERE, Process, Sandbox

ROOT = HERE.parent.parent
METADATA = (ROOT / "action.yml").read_text()
FILES = ["GITHUB_ENV", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"]


def _entry_point(key: str) -> Path:
    (path,) = re.findall(rf"^  {key}: (\S+)$", METADATA, re.MULTILINE)
    return ROOT / str(path)


def _default_inputs() -> dict[str, str]:
    pairs = re.findall(r"^  (\w+):\n(?:    .*\n)*?    default: (.*)$", METADATA, re.MULTILINE)
    return {name: json.loads(default) for name, default in pairs}


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    """Reads `NAME=value` lines, and `NAME<<END` blocks."""
    lines = iter(text.splitlines())
    for line in lines:
        name, operator, value = re.split("(=|<<)", line, maxsplit=1)
        yield name, value if operator == "=" else "\n".join(iter(lines.__next__, value))


class Job:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._posts: list[dict[str, str]] = []
        self.state: dict[str, str] = {}
        self.summary = ""
        temp = sandbox.dir / "runner temp"
        temp.mkdir()
        self.env = {
            "PATH": sandbox.env["PATH"],
            "RUNNER_OS": "Linux",
            "RUNNER_ARCH": "X64",
            "RUNNER_TEMP": str(temp),
        }

    def step(self, *argv: str | Path, env: dict[str, str] | None = None) -> Process:
        """Runs one step to its end."""
        files = {name: self._sandbox.write(name, "") for name in FILES}
        paths = {name: str(path) for name, path in files.items()}
        process = self._sandbox.start(*argv, env=self.env | paths | (env or {}))
        process.wait()
        self.env.update(_assignments(files["GITHUB_ENV"].read_text()))
        for folder in files["GITHUB_PATH"].read_text().splitlines():
            self.env["PATH"] = f"{folder}:{self.env['PATH']}"
        self.state = dict(_assignments(files["GITHUB_STATE"].read_text()))
        self.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        return process

    def run(self, script: str) -> Process:
        return self.step("bash", "-e", "-c", script)

    def uses(self, ref: str = "main", **inputs: str) -> Process:
        defaults = _default_inputs()
        assert inputs.keys() <= defaults.keys()
        env = {f"INPUT_{name.upper()}": value for name, value in (defaults | inputs).items()}
        env |= {"GITHUB_ACTION_REPOSITORY": "owner/abide", "GITHUB_ACTION_REF": ref}
        process = self.step("node", _entry_point("main"), env=env)
        self._posts.append(env | {f"STATE_{name}": value for name, value in self.state.items()})
        return process

    def finish(self) -> list[Process]:
        """Runs the post steps, the last action's first, whether or not the job has failed."""
        posts, self._posts = self._posts, []
        return [self.step("node", _entry_point("post"), env=env) for env in reversed(posts)]
