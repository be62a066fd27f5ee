"""Device selectors, in the Common Expression Language as Kubernetes extends it."""

from pumice.api.cel.selector import Selector, SelectorError, compile_selector

__all__ = ["Selector", "SelectorError", "compile_selector"]
