"""Dynamic resource allocation: giving the devices of ResourceSlices to the ResourceClaims of pods."""
