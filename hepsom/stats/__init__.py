"""Clusters, yields and significances: computation on arrays."""
