"""Experiments of many simulations: grids of settings, their results, and their files."""
