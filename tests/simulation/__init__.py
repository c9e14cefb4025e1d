"""MPI and NCCL programs simulated with a known cause. Nothing here uses the analysis."""
