"""The example's own sql/orders.sql, on descriptions and a station list that each test gives."""

import csv
from contextlib import closing
from random import Random

import psycopg2
import pytest

from kms_pipeline.demo.example import TEMPLATE

NOTHING = (None, None, None, None)
WORDINGS = [
    "{} - {}",
    "Sparpreis: {} - {}, 2. Klasse",
    "Flexpreis: {} -> {}",
    "von {} nach {}",
    " Gruppenticket:  {} – {} (1. Kl.)",
]


def countries(path, delimiter):
    with path.open(encoding="utf-8") as file:
        return {row[-2]: row[-1] for row in list(csv.reader(file, delimiter=delimiter))[1:]}


SHORT_LIST = countries(TEMPLATE / "deliveries" / "bahnhoefe.csv", ";")


@pytest.fixture
def europe(shared_data):
    return countries(shared_data / "stations" / "european_stations.csv", ",")


@pytest.fixture
def parse(database_url):
    def journeys(descriptions, stations):
        with closing(psycopg2.connect(database_url)) as connection, connection.cursor() as cursor:
            cursor.execute(
                """
                CREATE SCHEMA kms_raw;
                CREATE TABLE kms_raw.stations AS SELECT * FROM unnest(%s, %s) AS s (name, country);
                ALTER TABLE kms_raw.stations ADD PRIMARY KEY (name);
                CREATE TABLE changed AS
                SELECT *, 1 AS customer_id, 1 AS customer_sk, 1 AS customer_vk,
                       now() AS ordered_at, '' AS status, 1 AS price
                FROM unnest(%s::text[]) WITH ORDINALITY AS c (description, order_id);
                ANALYZE changed, kms_raw.stations
                """,
                [list(stations), list(stations.values()), descriptions],
            )
            query = (TEMPLATE / "sql" / "orders.sql").read_text("utf-8")
            cursor.execute(
                f"SELECT start, destination, is_airport, is_international FROM ({query}) q ORDER BY order_id"
            )
            return cursor.fetchall()

    return journeys


def pairs_of(names, count):
    random = Random(0)
    awkward = [name for name in names if " - " in name]
    assert len(awkward) == 5
    pairs = [tuple(random.sample(names, 2)) for _ in range(count)]
    for name in awkward:
        others = [*awkward, *random.sample(names, 20)]
        pairs += [pair for other in others for pair in ((name, other), (other, name))]
    return pairs


def test_wordings(parse):
    cases = {
        "Sparpreis: Berlin Hbf - Frankfurt(Main)Hbf, 2. Klasse": (
            "Berlin Hbf",
            "Frankfurt(Main)Hbf",
            False,
            False,
        ),
        "von Baden-Baden nach Zürich Flughafen": ("Baden-Baden", "Zürich Flughafen", True, True),
        "Genève-Aéroport\u00a0→ Basel SBB": ("Genève-Aéroport", "Basel SBB", True, False),
        "Frankfurt am Main - Stadion - Köln Hbf": ("Frankfurt am Main - Stadion", "Köln Hbf", False, False),
        "Köln Hbf - Titisee-Neustadt": ("Köln Hbf", "Titisee-Neustadt", False, None),
        "Flexpreis: Aha - Titisee-Neustadt": ("Aha", "Titisee-Neustadt", False, None),
        "Geschenkkarte - Weihnachten": NOTHING,
        "Sparpreis: Frankfurt am Main - Stadion": NOTHING,
        "Berlin Hbf - Leipzig Hbf - München Hbf": NOTHING,
        "Berlin Hbf-München Hbf": NOTHING,
        "Sparpreis: Berlin Hbf - ": NOTHING,
        "Sparpreis: Berlin Hbf - , 2. Klasse": NOTHING,
        "Sparpreis: - Berlin Hbf": NOTHING,
        "Umbuchung: Berlin Hbf - Köln Hbf": ("Berlin Hbf", "Köln Hbf", False, False),
        "Erstattung: Gutschein - Weihnachten": NOTHING,
        "Sitzplatzreservierung": NOTHING,
        "": NOTHING,
        None: NOTHING,
    }
    assert dict(zip(cases, parse(list(cases), SHORT_LIST), strict=True)) == cases


def test_every_pair_of_listed_stations_is_read(parse, europe):
    names = list(europe)
    pairs = [*zip(names, reversed(names), strict=True), *pairs_of(names, 0)]
    found = parse([WORDINGS[n % len(WORDINGS)].format(*pair) for n, pair in enumerate(pairs)], europe)
    assert [(start, destination, abroad) for start, destination, _, abroad in found] == [
        (start, destination, europe[start] != europe[destination]) for start, destination in pairs
    ]


def test_with_the_short_list_a_journey_is_right_or_null(parse, europe):
    pairs = pairs_of(list(europe), 3000)
    found = parse([f"Sparpreis: {start} - {destination}" for start, destination in pairs], SHORT_LIST)
    readable = [all(" - " not in name or name in SHORT_LIST for name in pair) for pair in pairs]
    assert [row[:2] for row in found] == [
        pair if is_readable else (None, None) for pair, is_readable in zip(pairs, readable, strict=True)
    ]


def test_one_station_is_no_journey(parse, europe):
    names = [name for name in europe if "-" in name]
    assert set(parse([f"Sparpreis: {name}" for name in names], europe)) == {NOTHING}


def test_airports(parse, europe):
    airports = ["Schiphol (Airport)", "Malpensa Aeroporto T1", "Koebenhavns Lufthavn st", "Flughafen BER"]
    found = parse([f"Essen Süd - {name}" for name in [*airports, "Dortmund-Körne"]], europe)
    assert [row[2] for row in found] == [True, True, True, True, False]
