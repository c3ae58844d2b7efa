"""Sources, decoded to uint8, then augmented a batch at a time."""
