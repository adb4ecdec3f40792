"""Reports on predicted probabilities."""
