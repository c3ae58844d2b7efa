"""From a request to its records: plan the jobs, and run them here, in workers or on Slurm."""
