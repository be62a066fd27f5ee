"""Something that is told what the live driver sees and does, and has no say in it."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Protocol

from pumice.api.effects import Effect
from pumice.api.objects import Object

if TYPE_CHECKING:
    from pumice.live.driver import Driver


class Observer(Protocol):
    """It is told on the scheduler's own loop, so it must only take a note, and must not raise."""

    def attend(self, driver: Driver) -> AbstractAsyncContextManager[None]:
        """Entered before anything is listed, and left when the service stops."""

    def changed(self, old: Object | None, new: Object | None) -> None: ...

    def wrote(self, effect: Effect) -> None: ...
