"""Which groups and gated pods may be tried at all."""
