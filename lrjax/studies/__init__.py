"""Many fits that answer one question."""
