"""Rules, bounds, forecasts, checks and the digest."""
