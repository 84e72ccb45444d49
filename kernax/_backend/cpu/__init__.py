"""Faster forms of some primitives for a CPU. Each stands in for the plain form of the same name."""
