"""Statements for stage, raw, history, refined and undo. They return counts and never commit."""
