"""Decides what to run. It reads the spec, the log and the sources, and never writes."""
