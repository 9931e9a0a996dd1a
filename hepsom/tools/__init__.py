"""The commands that compute no physics."""
