"""One reader for each format. Each vendor's quirks end here."""


class UnreadableReport(Exception):
    """One file cannot be used. The message says why; the other files are still merged."""
