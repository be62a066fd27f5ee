"""Volcano's actions that place pods, and its plugins that judge jobs."""

from __future__ import annotations

from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options


def enqueue(options: Options, draft: Draft) -> None:
    """Groups are admitted in every cycle, and there is nothing to set."""


def place(options: Options, draft: Draft) -> None:
    """`allocate` and `backfill` are one step here, which takes pods with and without requests."""
    options.dismiss("predicateErrorCacheEnable", "has no effect: pumice's cache never changes an answer")


def priority(options: Options, draft: Draft) -> None:
    jobs, pods = options.switch("enableJobOrder"), options.switch("enableTaskOrder")
    draft.by_priority = jobs or pods
    if jobs != pods:
        options.setting["enableTaskOrder" if jobs else "enableJobOrder"].warn(
            "has no effect alone: priority orders both jobs and pods, unless both switches are off"
        )


def gang(options: Options, draft: Draft) -> None:
    draft.gangs = options.switch("enableJobReady")
