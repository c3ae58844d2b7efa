"""Joins of records, and statistics. No wording and no torch."""
