"""Where a sweep's jobs run: in this process, in a worker for each device, or on Slurm."""
