"""compute-sanitizer's logs and save files, and the logs of cuda-memcheck before it."""
