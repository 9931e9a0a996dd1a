"""The schema of results.json and scan.json."""
