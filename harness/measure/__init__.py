"""What a network costs: counts, which hold everywhere, and speed, which holds on one machine."""
