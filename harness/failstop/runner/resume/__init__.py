"""Runs a resume check: one recording, a restart from each kind of crash state, and a real kill in each window."""
