"""Stored formats: the names, versions and migrations of models and checkpoints."""
