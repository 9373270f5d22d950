"""Optional evidence about a run. `registry` lists the collectors."""
