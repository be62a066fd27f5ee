"""Events in, effects out. Nothing here reads a clock, a socket or an unseeded random number."""

from pumice.engine.engine import Engine

__all__ = ["Engine"]
