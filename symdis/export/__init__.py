"""Exports of a formula: text, LaTeX, MathML, a tree plot, SymPy, Python and SQL."""
