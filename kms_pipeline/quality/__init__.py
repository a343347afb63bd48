"""Whether a period looks right: limits, forecasts of its counts, the profile of its contents, and checks."""
