"""Observes and controls the system calls with which a job uses a directory."""
