"""What all packages share. No torch."""
