"""wandb as a view of the store, written after it."""
