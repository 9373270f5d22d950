"""Starts a job, injects its faults, records what happens and kills it. It makes no verdict."""
