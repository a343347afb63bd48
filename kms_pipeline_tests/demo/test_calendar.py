"""Whichever day the example ends on, only its surge is flagged. The counts are taken from its files."""

from collections import defaultdict
from datetime import date, timedelta

import pytest

from kms_pipeline.demo import DEFAULT_DAYS
from kms_pipeline.demo.sender import Sender
from kms_pipeline.demo.story import DAYS, REGION, Story
from kms_pipeline.quality.forecast import forecast

# Christmas Eve and New Year's Eve take both Sundays out of the history of these.
AFTER_CHRISTMAS = [date(2024, 1, 9), date(2024, 1, 12)]
SURGE_ON_A_HOLIDAY = [date(2023, 12, 27), date(2024, 3, 31)]


def flagged_days(story, last_day):
    sender = Sender(story, ["Aha", "Titisee"])
    series, trials, stored = defaultdict(dict), {}, defaultdict(dict)
    for day in DAYS.between(story.first_day, last_day):
        for name, content in sender.files(day).items():
            table, lines = name.partition("_")[0], content.splitlines()[1:]
            series[table, "read"][day] = trials[table, day] = len(lines)
            if table == "newsletter":
                continue
            rows, before = {line.partition(b";")[0]: line for line in lines}, stored[table]
            updates = sum(before.get(key, line) != line for key, line in rows.items())
            series[table, "inserts"][day] = len(rows.keys() - before.keys())
            series[table, "updates"][day] = updates
            series[table, "share"][day] = updates / len(lines)
            stored[table] = rows if table == "gutscheine" else before | rows
            series[table, "deletes"][day] = len(before.keys() - stored[table].keys())

    def flags(table, metric, day):
        share = {"kind": "share", "trials": trials[table, day]} if metric == "share" else {}
        band = forecast(series[table, metric], day, region=REGION, **share)
        return band and band.flags(series[table, metric][day])

    return {(day, *key) for key, values in series.items() for day in values if flags(*key, day)}


@pytest.mark.parametrize("last_day", [*AFTER_CHRISTMAS, *SURGE_ON_A_HOLIDAY], ids=str)
def test_only_the_surge_is_flagged(last_day):
    story = Story(last_day - timedelta(days=DEFAULT_DAYS - 1), last_day)
    flagged = flagged_days(story, last_day + timedelta(days=5))
    assert {(day, table) for day, table, _ in flagged} == {(story.surge_day, "kunden")}
    assert (story.surge_day, "kunden", "updates") in flagged
