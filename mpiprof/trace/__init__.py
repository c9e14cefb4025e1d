"""The data model that every reader fills and the analysis reads."""
