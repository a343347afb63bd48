"""The statements that write stage, raw, history and refined tables, and undo them. They never commit."""
