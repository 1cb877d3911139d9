"""The owner of a study: it asks, prunes, records and finishes."""
