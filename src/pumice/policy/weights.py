"""The bound on a profile's weights."""

from __future__ import annotations

from pumice.framework.policy import MAX_TOTAL_WEIGHT
from pumice.framework.profile import Profile
from pumice.policy.settings import Setting


def check_total_weight(profile: Profile, setting: Setting) -> None:
    total = sum(use.weight for use in profile.scorers)
    if total > MAX_TOTAL_WEIGHT:
        setting.error(f"expected weights that add up to {MAX_TOTAL_WEIGHT} at most, got {total}: scale them down")
