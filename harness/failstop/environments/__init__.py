"""Interpreters and cached virtual environments."""
