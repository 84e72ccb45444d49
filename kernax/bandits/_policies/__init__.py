"""Policies that minimise regret, and what they share."""
