"""The optax training loop."""
