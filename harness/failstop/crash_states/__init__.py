"""The on-disk store of the states that a crash can leave in a job's output directory."""
