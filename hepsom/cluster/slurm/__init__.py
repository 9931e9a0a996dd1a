"""Jobs on SLURM: its commands, the scripts, and the driver and worker jobs."""
