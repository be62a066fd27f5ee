"""One expression, compiled once, and evaluated once for all the devices that look alike to it."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Any

from pumice.api.cel import values
from pumice.api.cel.cost import is_affordable
from pumice.api.claims import Attribute, Device, spellings
from pumice.api.memos import memoized

_MOST_REMEMBERED = 4096
_NO_LIBRARY = "CEL selectors need the library cel-expr-python, which is not installed"

_TEXT = (
    r"""//[^\n]*|[rR](?:\"\"\".*?\"\"\"|'''.*?'''|"[^"]*"|'[^']*')|(?P<quote>\"\"\"|'''|"|')(?:\\.|[^\\])*?(?P=quote)"""
)
_BRACKETS = re.compile(rf"{_TEXT}|(?P<domain>\.\s*(?:attributes|capacity)\s*\[(?!\s*\?))|\[|\]", re.DOTALL)
_READS = re.compile(
    rf"{_TEXT}|(?P<device>\bdevice\b)(?:(?P<plain>\.(?:driver|allowMultipleAllocations)\b)"
    r"|\.(?P<table>attributes|capacity)"
    r"""\[["'](?P<domain>[-.\w]+)["']\](?:\.\??(?P<field>\w+)\b(?!\s*\()|\[["'](?P<index>\w+)["']\]))?""",
    re.DOTALL,
)


class SelectorError(Exception):
    """An expression that cannot be compiled."""

    def __init__(self, message: str, *, is_malformed: bool = False) -> None:
        super().__init__(message)
        self.is_malformed = is_malformed  # no API server would take it, whatever functions it has


class Selector:
    """A compiled CEL device selector, with a cache of its results."""

    def __init__(self, expression: str) -> None:
        try:
            from pumice.api.cel.environment import ENVIRONMENT
        except ImportError:
            raise SelectorError(_NO_LIBRARY) from None
        try:
            result = ENVIRONMENT.compile(expression).return_type().name()
            self._program = ENVIRONMENT.compile(_with_empty_domains(expression), disable_check=True)
        except RuntimeError as error:
            message = _plain(str(error))
            raise SelectorError(f"CEL compile error: {message}", is_malformed="Syntax error" in message) from None
        if result not in ("BOOL", "DYN"):
            raise SelectorError(f"CEL compile error: must evaluate to bool, not {result.lower()}", is_malformed=True)
        if not is_affordable(self._program.serialize()):
            raise SelectorError("CEL compile error: too complex, cost limit exceeded")
        self._reads = _reads(expression)
        self._verdicts: dict[Hashable, bool | str] = {}

    def matches(self, driver: str, device: Device) -> bool | str:
        """Whether it selects the device, or else what went wrong."""
        seen = self._seen(driver, device)
        verdict = self._verdicts.get(seen)
        if verdict is None:
            if len(self._verdicts) >= _MOST_REMEMBERED:
                self._verdicts.clear()
            verdict = self._verdicts[seen] = self._evaluate(driver, device)
        return verdict

    def _seen(self, driver: str, device: Device) -> Hashable:
        """All that the expression can see. Real devices differ in serial numbers that few selectors read."""
        seen: list[Hashable] = [driver, device.allow_multiple_allocations]
        if self._reads is None:
            return *seen, tuple(device.attributes.items()), tuple(device.capacity.items())
        for table, domain, name in self._reads:
            seen += map(getattr(device, table).get, spellings(domain, name, driver))
        return tuple(seen)

    def _evaluate(self, driver: str, device: Device) -> bool | str:
        try:
            attributes = _by_domain(driver, {key: _value(each) for key, each in device.attributes.items()})
            capacity = _by_domain(driver, {key: values.quantity(each.value) for key, each in device.capacity.items()})
            plain = {"driver": driver, "allowMultipleAllocations": device.allow_multiple_allocations}
            result = self._program.eval(data={"device": plain | {"attributes": attributes, "capacity": capacity}})
        except (RuntimeError, ValueError) as error:
            # The evaluator gives up after 10,000 iterations, which is the cost limit.
            return "cost limit exceeded" if "budget exceeded" in str(error) else _plain(str(error))
        value, kind = result.value(), result.type().name()
        if isinstance(value, bool):
            return value
        return _plain(value) if kind == "ERROR" else f"expected a bool, got {kind.lower()}"


compile_selector = memoized(1024)(Selector)


def _with_empty_domains(expression: str) -> str:
    """In Kubernetes a domain that a device lacks is an empty map, where plain CEL has an error."""
    closers: list[str] = []

    def rewrite(token: re.Match[str]) -> str:
        if token["domain"] or token[0] == "[":
            closers.append("].orValue({})" if token["domain"] else "]")
            return f"{token[0]}?" if token["domain"] else token[0]
        return closers.pop() if token[0] == "]" and closers else token[0]

    return _BRACKETS.sub(rewrite, expression)


def _reads(expression: str) -> list[tuple[str, str, str]] | None:
    """The attributes and capacities that it reads; None unless it names each of them outright."""
    uses = [use for use in _READS.finditer(expression) if use["device"] and not use["plain"]]
    if not all(use["table"] for use in uses):
        return None
    return sorted({(use["table"], use["domain"], use["field"] or use["index"]) for use in uses})


def _by_domain(driver: str, listed: dict[str, Any]) -> dict[str, dict[str, Any]]:
    domains: dict[str, dict[str, Any]] = {}
    for key, value in listed.items():
        domain, _, name = key.rpartition("/")
        domains.setdefault(domain or driver, {})[name] = value
    return domains


def _value(attribute: Attribute) -> Any:
    if attribute.version is not None:
        return values.semver(attribute.version)
    return next((each for each in (attribute.number, attribute.flag, attribute.string) if each is not None), None)


def _plain(message: str) -> str:
    """The evaluator's first line, without its status codes, and in Kubernetes' words where people search for them."""
    line = re.sub(r"^[A-Z_]+: (?:ERROR: <input>:)?| \[[A-Z_]+\]$| \(in container ''\)", "", message.partition("\n")[0])
    line = re.sub(r'^Key not found in map : "(.*)"$', r"no such key: \1", line)
    return line[:200] if line.isprintable() else ascii(line[:200])
