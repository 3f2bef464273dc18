"""Checking a program's numbers: its gradients against finite differences, and where NaNs arise."""
