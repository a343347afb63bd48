"""Where a table's deliveries come from."""
