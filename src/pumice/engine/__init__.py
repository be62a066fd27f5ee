"""Events in, effects out. Nothing here reads a clock, a socket or an unseeded random number."""
