"""The science: specs, models and studies. Nothing here imports `harness`."""
