"""Exports of Nsight Systems reports."""
