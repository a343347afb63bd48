"""One file per revision. A released one never changes."""
