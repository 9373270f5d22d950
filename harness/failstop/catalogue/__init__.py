"""Loads case declarations, selects their arms, and converts each arm to a RunSpec."""
