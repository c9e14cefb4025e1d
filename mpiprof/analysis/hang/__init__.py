"""Find the ranks that a hanging PyTorch job waits for, from the dumps of its flight recorder."""
