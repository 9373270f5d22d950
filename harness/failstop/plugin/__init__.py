"""failstop's side of pytest."""
