"""Preprocessing: the schema and its inference, cell parsing, sampling, imputation, scaling and disclosure control."""
