"""The results folder: records, their keys and their files. No torch."""
