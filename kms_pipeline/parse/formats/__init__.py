"""Turns a file of each format into blocks of text cells."""
