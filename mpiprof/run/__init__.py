"""The run folder and its manifest: where the launching side and the merging side meet."""
