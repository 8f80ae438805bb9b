"""Algebraic analysis of a formula: simplification, metric proofs and feature usage."""
