"""Injects faults, and detects the fault that starts the clock."""
