"""The fair clock, and the deadlines that are measured on it."""
