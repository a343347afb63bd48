"""Runs users' own functions and commands."""
