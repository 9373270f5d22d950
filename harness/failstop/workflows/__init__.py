"""Each workflow builds RunSpecs, runs them in a Session, and reads the Results."""
