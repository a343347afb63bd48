"""Public holidays, and the days around them on which many people are away too."""

from datetime import date
from functools import cache


@cache
def _holidays(region: str, year: int) -> frozenset[date]:
    import holidays

    country, _, subdivision = region.upper().partition("-")
    return frozenset(holidays.country_holidays(country, subdiv=subdivision or None, years=year))


def days_off(region: str | None, first: date, last: date) -> frozenset[date]:
    """The region's holidays in all years from the first day's to the last day's."""
    if region is None:
        return frozenset()
    days = frozenset[date]().union(*(_holidays(region, year) for year in range(first.year, last.year + 1)))
    # Where Christmas is kept, its eve and New Year's Eve are days off in practice, though seldom in law.
    years = [day.year for day in days if (day.month, day.day) == (12, 25)]
    return days.union(date(year, 12, eve) for year in years for eve in (24, 31))


def is_near(day: date, off: frozenset[date]) -> bool:
    """Whether the day touches a holiday, or lies between two that are a week apart at most."""
    distances = [(holiday - day).days for holiday in off]
    since = min((-n for n in distances if n < 0), default=7)
    until = min((n for n in distances if n > 0), default=7)
    return min(since, until) == 1 or since + until <= 7
