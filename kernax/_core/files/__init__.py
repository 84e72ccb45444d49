"""Saved files and pickles."""
