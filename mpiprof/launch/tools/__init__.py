"""The profilers that can be put on each rank."""
