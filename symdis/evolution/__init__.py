"""Genetic programming (GP) of dissimilarity formulas. `search.run_search` is the entry point."""
