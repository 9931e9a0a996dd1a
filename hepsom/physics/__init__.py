"""Detector, jets, tags and features: computation on arrays."""
