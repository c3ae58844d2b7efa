"""Frozen, validated descriptions of architectures, recipes and protocols. No torch.

Records are keyed by the fields that differ from their defaults. A new field therefore needs a
default that means "as before", and a default that has been released never changes.
"""
