"""Environments, which pay the rewards."""
