"""Clustering algorithms, one per module. `registry` lists those that users can select."""
