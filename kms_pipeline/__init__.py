"""Load daily deliveries into a PostgreSQL warehouse, in order, every night."""
