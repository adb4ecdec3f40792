"""From files as people save them to numeric matrices, and models that remember the way."""
