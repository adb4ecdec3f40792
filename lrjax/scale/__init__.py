"""Data on several devices or hosts, or too large to hold, checked and made into a design."""
