"""The self-organizing map. `estimator.SOM` is the public face; the other modules work on arrays."""
