"""The parts of the root cause analysis. analysis/root_cause.py combines them."""
