"""Volcano's actions that admit and place pods."""

from __future__ import annotations

from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options


def enqueue(options: Options, draft: Draft) -> None:
    """It has no arguments: the plugins say what admission goes by."""


def place(options: Options, draft: Draft) -> None:
    """`allocate` and `backfill` are one step here, which takes pods with and without requests."""
    options.dismiss("predicateErrorCacheEnable", "has no effect: pumice's cache never changes an answer")
