"""From stored parts to numbers."""
