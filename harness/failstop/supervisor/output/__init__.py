"""Captures, stores and searches the job's output."""
