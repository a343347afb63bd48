"""examples/tpc-di on the benchmark's generated files."""

import csv
import shutil
from decimal import Decimal

from kms_pipeline_tests.conftest import CHECKOUT
from kms_pipeline_tests.feed import loaded

BY_RATING = "SELECT rating, reports, revenue FROM finwire_refined.revenue_by_rating WHERE named_by = '{}'"


def by_name(lines):
    """The reports that name their company by its name, worked out line by line."""
    ratings, totals = {}, {}
    for line in sorted(lines):
        if line[15:18] == "CMP":
            ratings[line[18:78].strip()] = line[94:98].strip()
        elif line[15:18] == "FIN" and not line[186].isdigit():
            reports, revenue = totals.get(rating := ratings[line[186:].strip()], (0, 0))
            totals[rating] = reports + 1, revenue + Decimal(line[39:56])
    return {(rating, *total) for rating, total in totals.items()}


def test_reports_point_at_their_companys_version_also_after_a_quarter_was_sent_wrong(feed, shared_data):
    files, deliveries = shared_data / "tpc-di" / "finwire", feed.root / "deliveries"
    shutil.copytree(CHECKOUT / "examples" / "tpc-di", feed.root, dirs_exist_ok=True)
    shutil.copytree(files, deliveries, dirs_exist_ok=True, copy_function=shutil.copyfile)
    deliveries.chmod(0o755)
    spec = (feed.root / "topics" / "finwire.yaml").read_text()
    feed.write("topics/finwire.yaml", f"{spec}settle: 0\nanomalies: false\n")
    topic = feed.graph("finwire").topic
    feed.period = lambda number: topic.calendar.next(topic.start, number - 1)
    lines = (files / "FINWIRE1981Q2").read_text().splitlines(keepends=True)
    back_dated = [f"1970{line[4:94]}ZZZ {line[98:]}" if line[15:18] == "CMP" else line for line in lines]
    feed.write("deliveries/FINWIRE1981Q2", "".join(back_dated).encode())
    loaded(feed.run())
    assert "ZZZ" in {rating for rating, *_ in feed.rows(BY_RATING.format("number"))}

    shutil.copyfile(files / "FINWIRE1981Q2", deliveries / "FINWIRE1981Q2")
    loaded(feed.run_days(58, topic="finwire"))
    with (shared_data / "tpc-di" / "expected.csv").open() as file:
        expected = {(rating, int(n), Decimal(revenue)) for rating, n, revenue in list(csv.reader(file))[1:]}
    assert set(feed.rows(BY_RATING.format("number"))) == expected
    everything = [line for path in files.glob("FINWIRE??????") for line in path.read_text().splitlines()]
    assert set(feed.rows(BY_RATING.format("name"))) == by_name(everything)
    assert feed.rows("SELECT count(DISTINCT cik), count(*) FROM finwire_raw.companies_hist") == [(381, 499)]
    assert feed.rows("SELECT count(DISTINCT symbol), count(*) FROM finwire_raw.securities_hist") == [
        (711, 827)
    ]
