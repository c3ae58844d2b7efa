"""wandb as a view of the store, which follows it from another process."""
