"""Which nodes each HyperNode holds, kept up to date as either sort of object changes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from pumice.api.hyper_node import HyperNode, HyperNodeSpec, MemberSelector
from pumice.api.patterns import compile_pattern
from pumice.api.selectors import compile_selector

Labels = Mapping[str, str]
_Clue = tuple[str, str] | None
"""A label that whatever matches must have, or its name under an empty key. None if anything might match."""


class _Selection:
    """The objects of one kind, and which of them each HyperNode selects."""

    def __init__(self) -> None:
        self.selected: dict[str, set[str]] = {}  # by HyperNode
        self.selectors_of: defaultdict[str, set[str]] = defaultdict(set)  # the other way round
        self._labels: dict[str, Labels] = {}
        self._tests: defaultdict[_Clue, dict[str, list[Callable[[str, Labels], object]]]] = defaultdict(dict)
        self._clues: dict[str, set[_Clue]] = {}  # by HyperNode
        self._having: dict[str, defaultdict[str, set[str]]] = {}  # by label and value, for the labels that are clues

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
            for clue in (None, ("", name), *labels.items()):
                for owner, tests in self._tests.get(clue, {}).items():
                    if any(test(name, labels) for test in tests):
                        now.add(owner)
                        self.selectors_of[name].add(owner)
        for owner in before ^ now:
            self.selected[owner] ^= {name}
        return before ^ now

    def set_selectors(self, owner: str, selectors: list[MemberSelector]) -> None:
        for clue in self._clues.pop(owner, ()):
            del self._tests[clue][owner]
            if not self._tests[clue]:
                del self._tests[clue]
        for name in self.selected.pop(owner, ()):
            _discard(self.selectors_of, name, owner)
        if not self.selected or len(self._having) > len(self._tests):  # some must then be no clue any more
            self._having.clear()
        if not selectors:
            return
        selected = self.selected[owner] = set()
        for clues, test in map(_compile, selectors):
            for clue in clues:
                self._clues.setdefault(owner, set()).add(clue)
                self._tests[clue].setdefault(owner, []).append(test)
                selected.update(name for name in self._suspects(clue) if test(name, self._labels[name]))
        for name in selected:
            self.selectors_of[name].add(owner)

    def _suspects(self, clue: _Clue) -> Iterable[str]:
        if clue is None:
            return self._labels
        key, value = clue
        if not key:
            return [value] if value in self._labels else []
        if key not in self._having:
            self._having[key] = defaultdict(set)
            for name, labels in self._labels.items():
                if key in labels:
                    self._having[key][labels[key]].add(name)
        return self._having[key].get(value, ())


def _compile(selector: MemberSelector) -> tuple[list[_Clue], Callable[[str, Labels], object]]:
    if selector.exact_match is not None:
        return [("", selector.exact_match.name)], _always
    if selector.regex_match is not None:
        try:
            search = compile_pattern(selector.regex_match.pattern).search
        except re.error:  # no webhook has judged it; its controller says so
            return [], _always
        return [None], lambda name, _: search(name)
    compiled = compile_selector(selector.label_match)
    anchor = compiled.anchor()
    clues: list[_Clue] = [None] if anchor is None else [(anchor.key, value) for value in anchor.values]
    return clues, lambda _, labels: compiled.matches(labels)


def _discard(sets: defaultdict[str, set[str]], key: str, member: str) -> None:
    sets[key].discard(member)
    if not sets[key]:
        del sets[key]


def _always(name: str, labels: Labels) -> bool:
    return True


class HyperNodeIndex:
    """A member that does not exist is passed over, and a loop of members is followed once."""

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
