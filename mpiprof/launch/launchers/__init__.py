"""The commands that start the ranks, and the variable in which each tells a rank its number."""
