"""What compiled code and its host agree on. Nothing here imports the compiler."""
