"""An exchange is a generator that yields calls and is sent their answers, so a protocol reads as if it could block."""

from __future__ import annotations

from collections.abc import Generator
from typing import TypeVar

from pumice.api.effects import Answer, Call, Caller

T = TypeVar("T")

Exchange = Generator[Call, Answer, T]


def run_exchange(exchange: Exchange[T], call: Caller) -> T:
    try:
        asked = next(exchange)
        while True:
            asked = exchange.send(call(asked))
    except StopIteration as end:
        result: T = end.value
        return result
