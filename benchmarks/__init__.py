"""Measurements of whole commands, side by side. `make bench` runs them."""
