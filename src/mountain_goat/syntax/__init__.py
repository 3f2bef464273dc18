"""Source text to a syntax tree. Nothing here knows about types or sizes."""
