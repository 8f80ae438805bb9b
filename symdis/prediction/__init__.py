"""The predictor that all estimators share: assignment, memberships, attribution, profiles and drift."""
