"""Every statement on the schema `etl`, which records what has run, with its migrations."""
