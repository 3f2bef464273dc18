"""Running one program for every combination of some settings."""
