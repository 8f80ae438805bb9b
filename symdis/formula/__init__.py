"""Formulas over the differences |x_i − y_i|: their nodes, operators, features, parsing and evaluation."""
