"""How a .ncu-rep becomes a table: on its rank's node, or later in the merge. It is run with LC_ALL=C."""

EXPORT_ARGS = ("--csv", "--page=raw", "--print-units=base")
