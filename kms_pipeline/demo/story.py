"""What happens on which day of the example: how busy it is, and which errors are planted."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from random import Random
from zoneinfo import ZoneInfo

from kms_pipeline.quality.days_off import days_off
from kms_pipeline.quality.forecast import forecast
from kms_pipeline.spec.calendar import Calendar

REGION, ZONE = "DE-HE", ZoneInfo("Europe/Berlin")
DAYS, MONTHS = Calendar("day", ZONE), Calendar("month", ZONE)
WEEK = (1.05, 0.95, 0.95, 1.0, 1.15, 0.7, 0.6)
FIRST_CUSTOMERS = 1500
SURGE_UPDATES = 600


@dataclass(frozen=True)
class Event:
    day: date
    table: str
    """Of the topic `kms`."""
    text: str


@dataclass(frozen=True)
class Story:
    """The errors lie near the end of the days that were first asked for, where a newcomer looks."""

    first_day: date
    first_end: date

    def _before_end(self, days: int) -> date:
        return max(DAYS.previous(self.first_end, days), self.first_day)

    @property
    def first_month(self) -> date:
        """The monthly feed starts early enough for one month to have ended."""
        return MONTHS.previous(MONTHS.period(self.first_day))

    @property
    def bad_customer_day(self) -> date:
        return self._before_end(14)

    @property
    def negative_price_day(self) -> date:
        return self._before_end(11)

    @property
    def duplicates_day(self) -> date:
        return self._before_end(8)

    @property
    def bad_orders_day(self) -> date:
        return self._before_end(5)

    @cached_property
    def surge_day(self) -> date:
        """Never before a forecast is possible, so in a short example it is still to come."""
        day = self._before_end(2)
        after_initial_load = DAYS.next(self.first_day)
        while not forecast(dict.fromkeys(DAYS.between(after_initial_load, day), 1), day, region=REGION):
            day = DAYS.next(day)
        return day

    @property
    def events(self) -> list[Event]:
        return [
            Event(self.bad_customer_day, "customers", "a customer born on 31 February is rejected"),
            Event(self.negative_price_day, "orders", "an order with a negative price loads, with a warning"),
            Event(self.duplicates_day, "orders", "two orders come twice, and one in two versions"),
            Event(self.bad_orders_day, "orders", "three bad orders are rejected, and the others load"),
            Event(
                self.surge_day,
                "customers",
                f"a surge of {SURGE_UPDATES} updates, with name and street swapped, is flagged",
            ),
        ]

    def number(self, day: date) -> int:
        """From 0, on the first day."""
        return (day - self.first_day).days

    def volume(self, what: str, day: date, usual: int, *, rests_on_holidays: bool = True) -> int:
        resting = rests_on_holidays and day in days_off(REGION, day, day)
        jitter = Random(f"{what} {self.number(day)}").uniform(0.96, 1.04)
        return round(usual * WEEK[6 if resting else day.weekday()] * jitter)
