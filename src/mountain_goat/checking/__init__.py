"""Checking a program: for errors, its gradients against finite differences, and for NaNs."""
