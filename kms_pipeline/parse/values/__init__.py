"""Turns delivered text into checked PostgreSQL literals, a column at a time."""
