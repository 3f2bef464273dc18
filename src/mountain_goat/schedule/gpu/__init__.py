"""What scheduling does only for a GPU."""
