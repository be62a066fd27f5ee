"""Finding the selectors that might match some labels, without trying them all."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

from pumice.api.selectors import Selector
from pumice.plugins.indexes import remove_under

T = TypeVar("T", bound=Hashable)

_UNANCHORED = ("", "")


class SelectorIndex(Generic[T]):
    """Items filed under a label that their selector insists on."""

    def __init__(self) -> None:
        self._items: dict[tuple[str, str], dict[T, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._items)

    def add(self, selector: Selector, item: T) -> None:
        for label in _anchors(selector):
            self._items.setdefault(label, {})[item] = None

    def remove(self, selector: Selector, item: T) -> None:
        for label in _anchors(selector):
            remove_under(self._items, label, item)

    def candidates(self, labels: Mapping[str, str]) -> list[T]:
        items = self._items
        return [item for label in (_UNANCHORED, *labels.items()) if label in items for item in items[label]]


def _anchors(selector: Selector) -> set[tuple[str, str]]:
    anchor = selector.anchor()
    return {_UNANCHORED} if anchor is None else {(anchor.key, value) for value in anchor.values}
