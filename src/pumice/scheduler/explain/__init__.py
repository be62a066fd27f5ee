"""Why pods and gangs wait: explanations, conditions and status."""
