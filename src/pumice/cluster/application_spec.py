"""What a YuniKorn application asks for: its task groups, its timeout and its backoff."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct

from pumice.api.pod import Pod


class Refusal(NamedTuple):
    """Why an application's waiting pods are failed, as their status will say."""

    reason: str
    message: str


class Role(NamedTuple):
    """Members for whom room is held, whether or not their pods exist yet."""

    name: str
    members: int
    template: Pod  # it must belong to the application


class ApplicationSpec(Struct, frozen=True, eq=False, kw_only=True):
    """The settings that an application's first pod gave it."""

    refusal: Refusal | None = None
    roles: tuple[Role, ...] = ()
    role_key: str = ""  # the annotation in which a pod names its role
    timeout: float = 0  # for which room is held, from when the first member could be placed
    on_timeout: Refusal | None = None  # if not all could be by then; with none, its pods go singly
    patience: int = 0  # it backs off once so many of its pods have found no node; 0 for never
    rest_seconds: float = 0
