"""Drafts a project and its tables, for `kms init` and `kms add`."""
