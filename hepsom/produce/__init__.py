"""What makes parts: generation and ingest."""
