"""Start a job script, ask whether it is still there, and take it back before it has started."""
