"""What runs on a node: the workers, and the processes in which their tasks run."""
