"""Accounts of GPU time: who held it, what they were entitled to, and what was lost or idle."""
