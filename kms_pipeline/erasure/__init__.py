"""Removes a person's rows from the archive, the warehouse and the logs."""
