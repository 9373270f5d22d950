"""Runs RunSpecs: it builds environments, schedules and plans runs, and stores results. `session` is the entry point."""
