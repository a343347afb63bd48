"""Connections, the private cluster, table DDL, the logs and their migrations."""
