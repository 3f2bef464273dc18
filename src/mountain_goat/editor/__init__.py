"""What editors and other viewers of source need."""
