"""Pair each send with its receive, and each collective call with those of the other ranks.

Begin with `pairing` and `collectives`, which match by order. `wildcards` and `late_start` handle the cases in which
order is not enough. `arrivals` then says whom each member of a collective had to wait for.
"""
