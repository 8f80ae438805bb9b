"""Metrics between rows, neighbor graphs and embeddings."""
