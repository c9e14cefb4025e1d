"""Tables in, tables and findings out. No files, no printing."""
