"""All that is particular to arXiv:2503.09247. The analysis and the report know nothing of it."""
