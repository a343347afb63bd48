"""Says which deliveries named a key, and what became of each of its rows."""
