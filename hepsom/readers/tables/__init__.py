"""Feature tables: one row an event, in any named numeric columns."""
