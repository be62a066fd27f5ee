"""Which nodes each HyperNode holds, kept up to date as either sort of object changes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from pumice.api.hyper_node import HyperNode, HyperNodeSpec, MemberSelector
from pumice.api.patterns import compile_pattern
from pumice.api.selectors import compile_selector

Labels = Mapping[str, str]
_IndexKey = tuple[str, str] | None
"""A label that whatever matches must have, or its name under an empty key. None if anything might match."""


class _Selection:
    """The objects of one kind, and which of them each HyperNode selects."""

    def __init__(self) -> None:
        self.selected: dict[str, set[str]] = {}  # by HyperNode
        self.selectors_of: defaultdict[str, set[str]] = defaultdict(set)  # the other way round
        self._labels: dict[str, Labels] = {}
        self._tests: defaultdict[_IndexKey, dict[str, list[Callable[[str, Labels], object]]]] = defaultdict(dict)
        self._index_keys: dict[str, set[_IndexKey]] = {}  # by HyperNode
        self._having: dict[str, defaultdict[str, set[str]]] = {}  # by label and value, for the indexed labels

    def set_object(self, name: str, labels: Labels | None) -> set[str]:
        """Returns the HyperNodes that have gained or lost it."""
        old = self._labels.pop(name, {})
        if labels is not None:
            self._labels[name] = labels
        if not self.selected:
            return set()
        for key, by_value in self._having.items():
            if key in old:
                _discard(by_value, old[key], name)
            if labels and key in labels:
                by_value[labels[key]].add(name)
        before, now = self.selectors_of.pop(name, set()), set[str]()
        if labels is not None:
            for index_key in (None, ("", name), *labels.items()):
                for owner, tests in self._tests.get(index_key, {}).items():
                    if any(test(name, labels) for test in tests):
                        now.add(owner)
                        self.selectors_of[name].add(owner)
        for owner in before ^ now:
            self.selected[owner] ^= {name}
        return before ^ now

    def set_selectors(self, owner: str, selectors: list[MemberSelector]) -> None:
        for index_key in self._index_keys.pop(owner, ()):
            del self._tests[index_key][owner]
            if not self._tests[index_key]:
                del self._tests[index_key]
        for name in self.selected.pop(owner, ()):
            _discard(self.selectors_of, name, owner)
        if not self.selected or len(self._having) > len(self._tests):  # some are then no longer needed
            self._having.clear()
        if not selectors:
            return
        selected = self.selected[owner] = set()
        for index_keys, test in map(_compile, selectors):
            for index_key in index_keys:
                self._index_keys.setdefault(owner, set()).add(index_key)
                self._tests[index_key].setdefault(owner, []).append(test)
                selected.update(name for name in self._suspects(index_key) if test(name, self._labels[name]))
        for name in selected:
            self.selectors_of[name].add(owner)

    def _suspects(self, index_key: _IndexKey) -> Iterable[str]:
        if index_key is None:
            return self._labels
        key, value = index_key
        if not key:
            return [value] if value in self._labels else []
        if key not in self._having:
            self._having[key] = defaultdict(set)
            for name, labels in self._labels.items():
                if key in labels:
                    self._having[key][labels[key]].add(name)
        return self._having[key].get(value, ())


def _compile(selector: MemberSelector) -> tuple[list[_IndexKey], Callable[[str, Labels], object]]:
    if selector.exact_match is not None:
        return [("", selector.exact_match.name)], _always
    if selector.regex_match is not None:
        try:
            search = compile_pattern(selector.regex_match.pattern).search
        except re.error:  # no webhook has validated it; its controller says so
            return [], _always
        return [None], lambda name, _: search(name)
    compiled = compile_selector(selector.label_match)
    anchor = compiled.anchor()
    index_keys: list[_IndexKey] = [None] if anchor is None else [(anchor.key, value) for value in anchor.values]
    return index_keys, lambda _, labels: compiled.matches(labels)


def _discard(sets: defaultdict[str, set[str]], key: str, member: str) -> None:
    sets[key].discard(member)
    if not sets[key]:
        del sets[key]


def _always(name: str, labels: Labels) -> bool:
    return True


class HyperNodeIndex:
    """The nodes under each HyperNode.

    A member that does not exist is passed over, and a loop of members is followed once.
    """

    def __init__(self) -> None:
        self.specs: dict[str, HyperNodeSpec] = {}
        self._nodes = _Selection()
        self._hyper_nodes = _Selection()

    def set_node(self, name: str, labels: Labels | None) -> set[str]:
        """Returns the HyperNodes whose nodes may have changed."""
        changed = self._nodes.set_object(name, labels)
        return _reach(changed, self._hyper_nodes.selectors_of) if changed else changed

    def set_hyper_node(self, old: HyperNode | None, new: HyperNode | None) -> set[str]:
        """Returns the HyperNodes whose nodes or tier may have changed."""
        if old is not None and new is not None and (old.body.spec, old.labels) == (new.body.spec, new.labels):
            return set()
        either = new or old
        assert either is not None
        name, members = either.name, new.body.spec.members if new else ()
        if new is None:
            self.specs.pop(name, None)
        else:
            self.specs[name] = new.body.spec
        changed = self._hyper_nodes.set_object(name, None if new is None else new.labels)
        self._nodes.set_selectors(name, [each.selector for each in members if each.type == "Node"])
        self._hyper_nodes.set_selectors(name, [each.selector for each in members if each.type == "HyperNode"])
        return _reach({name, *changed}, self._hyper_nodes.selectors_of)

    def nodes_under(self, name: str) -> set[str]:
        selected = self._nodes.selected
        return set().union(*(selected.get(each, ()) for each in _reach({name}, self._hyper_nodes.selected)))

    def parents(self, name: str) -> Iterable[str]:
        return self._hyper_nodes.selectors_of.get(name, ())


def _reach(start: set[str], links: Mapping[str, set[str]]) -> set[str]:
    reached, frontier = set(start), list(start)
    while frontier:
        fresh = links.get(frontier.pop(), set()) - reached
        reached |= fresh
        frontier += fresh
    return reached
