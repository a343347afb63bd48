"""The synthetic names, places and journeys that fill the example's files."""

from collections.abc import Sequence
from random import Random

GIVEN_NAMES = ("Anna", "Björn", "Dörte", "Emre", "Finn", "Jürgen", "Lena", "Marek", "Mia", "René", "Zoë")
SURNAMES = ("Becker", "Groß", "Köhler", "Müller", "Nguyen", "Nowak", "Öztürk", "Schäfer", "Schmidt", "Weiß")
STREETS = ("Am Mühlbach", "Bahnhofstraße", "Gartenweg", "Goethestraße", "Königsallee", "Schloßplatz")
CITIES = ("Berlin", "Düsseldorf", "Frankfurt am Main", "Gießen", "Hamburg", "Köln", "Lübeck", "München")
VOUCHER_REASONS = ("Verspätung", "Zugausfall", "Geschenk", "Prämie", "Begrüßung")
SUBJECTS = ("Städtereisen ab 19,90 €", "Ihr Frühbucherrabatt", "Neu: Nachtzüge", "Grüße aus den Alpen")

_FARES = ("Sparpreis", "Super Sparpreis", "Flexpreis", "Gruppenticket")
_JOURNEYS = (
    "{fare}: {start} - {destination}, 2. Klasse",
    "{fare}: {start} - {destination}, 1. Klasse",
    "{fare}: {start} -> {destination}",
    "{start} - {destination}",
    "von {start} nach {destination}",
)
_NO_JOURNEYS = (
    "Sitzplatzreservierung",
    "Fahrradkarte",
    "Geschenkkarte - Weihnachten",
    'Menü "Bistro"; vegan',
)
_UNLISTED_STATIONS = ("Bad Münster am Stein", "Titisee-Neustadt", "Lindau-Insel")


def description(random: Random, stations: Sequence[str]) -> str:
    luck = random.random()
    if luck < 0.03:
        return random.choice(_NO_JOURNEYS)
    start, destination = random.sample(stations, 2)
    if luck < 0.05:
        destination = random.choice(_UNLISTED_STATIONS)
    return random.choice(_JOURNEYS).format(fare=random.choice(_FARES), start=start, destination=destination)
