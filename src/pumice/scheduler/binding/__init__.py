"""From placements to bindings, and what happens when a binding fails."""
