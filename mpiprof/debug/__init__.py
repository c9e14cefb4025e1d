"""Where each rank is, a debugger on one, and the core dumps."""
