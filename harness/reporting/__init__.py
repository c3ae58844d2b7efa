"""Views of the records: tables, charts and pages. No torch."""
