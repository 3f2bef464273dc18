"""Right answers that owe nothing to the compiler or to the examples."""
