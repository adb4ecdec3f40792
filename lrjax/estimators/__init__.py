"""scikit-learn estimators: labels, weights and attributes around the functional core."""
