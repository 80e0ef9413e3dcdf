"""Reads, from the Go source of Terraform's AWS provider, which errors it retries.

It goes by the shapes that the provider uses, not by a full parse.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Stands for a code or a phrase that the provider works out at run time.
UNKNOWN = "<unknown>"

STRING = r'"(?:[^"\\\n]|\\.)*"|`[^`]*`'
TOKEN = re.compile(rf"{STRING}|'(?:[^'\\\n]|\\.)'|//[^\n]*|/\*.*?\*/|[][(){{}},]", re.DOTALL)
CONSTANT = re.compile(rf"^\s*(?:const )?(\w+)\s*= ({STRING})", re.MULTILINE)
OPERATION = re.compile(r"(?:[cC]onn|[cC]lient)(?:\(ctx\))?\.([A-Z]\w+?)(?:WithContext)?\(ctx")
# A service's retry handler names its operations instead of calling them.
HANDLED = re.compile(r'(?:Operation\.Name [=!]=|\bcase) "([A-Z]\w+)"')
# Helpers that are given the errors to retry.
HELPER = re.compile(r"\bRetry(?:G)?When(AWSErr\w+|Is\w+)(\[[^\n]*?\])?\(")
# Tests of an error, which count where the branch that they guard asks for a retry.
TEST = re.compile(
    r"(?<![!\w.])(?:tfawserr\w*|errs|strings(?=\.Contains\(\w+\.Error))"
    r"\.(ErrCode\w+|ErrMessage\w+|IsA\w*|Contains)(\[.*?\])?\("
)
BRANCH = re.compile(r"\bif (?:[^{\n]|[|&,(]\n)*\{|\bcase (?:[^\n]|[|&,]\n)*:\n")
RETRY = re.compile(
    r"return (\w+\.RetryableError\(|true, \w*[eE]rr|aws\w*\.TrueTernary)"
    r"|Retryable = aws\w*\.Bool\(true"
)


@dataclass(frozen=True, order=True)
class Retried:
    """An error that is retried. An empty field was not stated."""

    service: str
    operation: str
    code: str
    phrase: str


def retried_errors(provider: Path) -> list[Retried]:
    found: set[Retried] = set()
    for folder in sorted((provider / "internal/service").iterdir()):
        files = [path for path in folder.glob("*.go") if not path.name.endswith("_test.go")]
        source = without_comments("\n".join(path.read_text() for path in files))
        constants = {name: unquote(text) for name, text in CONSTANT.findall(source)}
        for function in re.split(r"^func ", source, flags=re.MULTILINE):
            for operation, code, phrase in in_function(function, constants):
                if UNKNOWN not in (code, phrase):
                    found.add(Retried(folder.name, operation, code, phrase))
    return sorted(found)


def in_function(source: str, constants: dict[str, str]) -> Iterator[tuple[str, str, str]]:
    for call in HELPER.finditer(source):
        arguments = split_arguments(source, call.end())
        # The first three are the context, the timeout and the call to retry.
        operations = OPERATION.findall("".join(arguments[:3]))
        for code, phrase in errors_named(call[1], call[2], arguments[3:], constants):
            yield (operations or [""])[0], code, phrase
    for branch in BRANCH.finditer(source):
        if not asks_for_retry(source[branch.end() :]):
            continue
        operations = OPERATION.findall(source, 0, branch.end())
        if not operations and "Operation.Name" in source:
            operations = HANDLED.findall(source, 0, branch.end())
        for test in TEST.finditer(source, branch.start(), branch.end()):
            arguments = split_arguments(source, test.end())[1:]
            for code, phrase in errors_named(test[1], test[2], arguments, constants):
                yield (operations or [""])[-1], code, phrase


def asks_for_retry(branch: str) -> bool:
    """Whether the branch's first way out is a retry."""
    way_out = re.search(r"return .*|Retryable = .*|^\s*\}$", branch, re.MULTILINE)
    return bool(way_out and RETRY.match(way_out[0]))


def errors_named(
    function: str, types: str | None, arguments: list[str], constants: dict[str, str]
) -> list[tuple[str, str]]:
    """The codes and phrases in one call."""
    values = [value_of(argument, constants) for argument in arguments]
    if types:
        codes = re.findall(r"\*\w*types\.(\w+)", types)
        return [(code, values[0] if values else "") for code in codes]
    if function == "Contains":
        return [("", values[0])]
    if "Message" in function:
        return [(values[0], phrase) for phrase in values[1:]]
    return [(code, "") for code in values]


def value_of(expression: str, constants: dict[str, str]) -> str:
    if re.fullmatch(STRING, expression):
        return unquote(expression)
    name = expression.rsplit(".", 1)[-1]
    if name in constants:
        return constants[name]
    if code := re.fullmatch(r"[eE]rrCode(\w+)", name):
        return code[1]
    return UNKNOWN


def unquote(literal: str) -> str:
    return literal[1:-1].replace('\\"', '"').replace("\\n", "\n")


def without_comments(source: str) -> str:
    return TOKEN.sub(lambda token: "" if token[0].startswith("/") else token[0], source)


def split_arguments(source: str, start: int) -> list[str]:
    """The arguments of the call whose opening parenthesis ends at `start`."""
    arguments, depth = [], 0
    for token in TOKEN.finditer(source, start):
        if depth == 0 and token[0] in (",", ")"):
            arguments.append(source[start : token.start()].strip())
            start = token.end()
            if token[0] == ")":
                break
        elif token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
    return [argument for argument in arguments if argument]
