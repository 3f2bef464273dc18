"""The commands `mgc` and `mg-opt`."""
