"""The sending system: the rows of each day's files, spelled the German way.

A day's rows follow from the story and the day alone, so days can be added later without any stored state.
"""

import csv
import io
from collections.abc import Container, Iterator, Sequence
from datetime import date, timedelta
from random import Random

from kms_pipeline.demo import wording
from kms_pipeline.demo.story import DAYS, FIRST_CUSTOMERS, SURGE_UPDATES, Story

Row = list[str]

NEW_CUSTOMERS, MOVES, ORDERS, CANCELLATIONS, VOUCHERS, NEWSLETTERS = 40, 25, 400, 30, 16, 200
EARLY_ORDERS = 3  # Each day, by customers whose own row comes a day later.
VOUCHER_DAYS = 28


class Sender:
    def __init__(self, story: Story, stations: Sequence[str]) -> None:
        self._story, self._stations = story, stations

    def files(self, day: date, *, without: Container[str] = ()) -> dict[str, bytes]:
        exports = [
            ("kunden", self._customers, "utf-8"),
            ("auftraege", self._orders, "utf-8"),
            ("gutscheine", self._vouchers, "cp1252"),
        ]
        if day.weekday() < 5:
            exports.append(("newsletter", self._newsletters, "utf-8-sig"))
        return {
            name: _csv(rows(day), encoding)
            for stem, rows, encoding in exports
            if (name := f"{stem}_{day:%Y%m%d}.csv") not in without
        }

    def budget(self, month: date) -> bytes:
        """A month's planned revenue, which is sent before the month begins."""
        random = self._random("budget", month)
        rows = [[city, _amount(random.randint(900, 1300) * 10_000)] for city in wording.CITIES]
        return _csv(iter([["Ort", "Planumsatz"], *rows]), "utf-8")

    def _random(self, what: str, day: date) -> Random:
        return Random(f"{what} rows {self._story.number(day)}")

    def _joiners(self, day: date) -> range:
        """The ids of the customers who are new on this day."""
        if day == self._story.first_day:
            return range(100_001, 100_001 + FIRST_CUSTOMERS)
        first = 200_001 + 100 * self._story.number(day)
        return range(first, first + self._story.volume("joiners", day, NEW_CUSTOMERS))

    def _customers(self, day: date) -> Iterator[Row]:
        story, random = self._story, self._random("customers", day)
        yield ["Kundennummer", "Name", "Geburtsdatum", "Straße", "Ort", "Geändert am"]
        moves = SURGE_UPDATES if day == story.surge_day else story.volume("moves", day, MOVES)
        movers = random.sample(self._joiners(story.first_day), moves) if day > story.first_day else []
        for customer in [*sorted(movers), *self._joiners(day)]:
            person = Random(customer)
            name = f"{person.choice(wording.GIVEN_NAMES)} {person.choice(wording.SURNAMES)}"
            street = f"{random.choice(wording.STREETS)} {random.randint(1, 120)}"
            if day == story.surge_day:
                name, street = street, name
            yield [
                str(customer),
                name,
                _day(story.first_day - timedelta(days=person.randint(18 * 365, 85 * 365))),
                street,
                random.choice(wording.CITIES),
                _moment(day, random),
            ]
        if day == story.bad_customer_day:
            yield ["199999", "Erika Mustermann", "31.02.1984", "Gartenweg 1", "Köln", _moment(day, random)]

    def _bookings(self, day: date) -> list[Row]:
        story, random = self._story, self._random("bookings", day)
        regulars, joiners = self._joiners(story.first_day), self._joiners(day)
        count = story.volume("orders", day, ORDERS)
        customers = [str(customer) for customer in self._joiners(DAYS.next(day))[:EARLY_ORDERS]]
        while len(customers) < count:
            luck = random.random()
            customers.append("" if luck < 0.04 else str(random.choice(joiners if luck < 0.1 else regulars)))
        random.shuffle(customers)
        moments = sorted(_moment(day, random) for _ in customers)
        return [
            [
                str(self._order_id(day, index)),
                customer,
                moment,
                wording.description(random, self._stations),
                _amount(random.randint(99, 1599) * 10),
                "gebucht",
                moment,
            ]
            for index, (customer, moment) in enumerate(zip(customers, moments, strict=True))
        ]

    def _order_id(self, day: date, index: int) -> int:
        return 50_000_001 + 1000 * self._story.number(day) + index

    def _orders(self, day: date) -> Iterator[Row]:
        story, random = self._story, self._random("orders", day)
        yield [
            "Auftragsnummer",
            "Kundennummer",
            "Bestellt am",
            "Beschreibung",
            "Preis",
            "Status",
            "Geändert am",
        ]
        if day > story.first_day:
            cancellations = story.volume("cancellations", day, CANCELLATIONS)
            for row in sorted(random.sample(self._bookings(DAYS.previous(day)), cancellations)):
                yield [*row[:5], "storniert", _moment(day, random)]
        bookings = self._bookings(day)
        yield from bookings

        def order(order_id: int, description: str, price: str) -> Row:
            moment = _moment(day, random)
            return [str(order_id), "100001", moment, description, price, "gebucht", moment]

        yield order(0, "Testbuchung", "0,00")
        yield order(999_999_999, "Testbuchung", "0,00")
        journey = "Flexpreis: Köln Hbf - Basel SBB"
        if day == story.negative_price_day:
            yield order(self._order_id(day, 900), journey, "-49,90")
        if day == story.duplicates_day:
            yield from bookings[:2]
            yield [*bookings[2][:4], "17,50", "gebucht", f"{_day(day)} 23:59:00"]
        if day == story.bad_orders_day:
            yield order(self._order_id(day, 901), journey, "auf Anfrage")
            yield order(self._order_id(day, 902), journey, "129900,00")
            yield order(self._order_id(day, 903), journey, "59,90")[:4]

    def _vouchers(self, day: date) -> Iterator[Row]:
        """All that are open. Every second one is half spent after a week."""
        yield ["Gutscheincode", "Anlass", "Restwert €", "Gültig bis"]
        for age in reversed(range(VOUCHER_DAYS)):
            issued = day - timedelta(days=age)
            random = self._random("vouchers", issued)
            for index in range(self._story.volume("vouchers", issued, VOUCHERS, rests_on_holidays=False)):
                cents = random.choice((1000, 1500, 2500, 5000))
                yield [
                    f"G{issued:%y%m%d}-{index:02}",
                    random.choice(wording.VOUCHER_REASONS),
                    _amount(cents // 2 if age >= 7 and index % 2 else cents),
                    _day(issued + timedelta(days=VOUCHER_DAYS - 1)),
                ]

    def _newsletters(self, day: date) -> Iterator[Row]:
        random = self._random("newsletters", day)
        yield ["Kundennummer", "Betreff", "Geöffnet"]
        subject, count = random.choice(wording.SUBJECTS), self._story.volume("newsletters", day, NEWSLETTERS)
        for customer in sorted(random.sample(self._joiners(self._story.first_day), count)):
            yield [str(customer), subject, "ja" if random.random() < 0.3 else "nein"]


def _day(day: date) -> str:
    return f"{day.day:02}.{day.month:02}.{day.year}"


def _moment(day: date, random: Random) -> str:
    """By day, away from the hour that a change of clocks skips or repeats."""
    return f"{_day(day)} {random.randint(5, 22):02}:{random.randrange(60):02}:{random.randrange(60):02}"


def _amount(cents: int) -> str:
    return f"{cents // 100},{cents % 100:02}"


def _csv(rows: Iterator[Row], encoding: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=";", lineterminator="\n").writerows(rows)
    return text.getvalue().encode(encoding)
