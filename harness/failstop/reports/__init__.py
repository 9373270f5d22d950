"""Reports, all of which are generated from stored results."""
