"""Tells people what needs their attention: warnings, failures, the digest and `on_failure`."""
