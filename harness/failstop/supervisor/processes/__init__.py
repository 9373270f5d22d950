"""Tracks the job's processes, and identifies their ranks and crashes."""
