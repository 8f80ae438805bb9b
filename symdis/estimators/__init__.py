"""The scikit-learn classes. Each validates its parameters, runs the pipeline and sets its fitted attributes."""
