"""Cards and site profiles, parsed into frozen models."""
