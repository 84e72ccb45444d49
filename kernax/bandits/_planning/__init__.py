"""Optimal play under a known model, by dynamic programming."""
