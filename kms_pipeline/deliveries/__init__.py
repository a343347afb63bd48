"""Find, archive, read and parse deliveries. Nothing here writes to the warehouse."""
