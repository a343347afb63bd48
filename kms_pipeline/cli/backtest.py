"""`kms backtest`: the forecasts, tried on a series in a file."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from kms_pipeline.cli.arguments import JsonOption, print_json
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.quality import Sensitivity

MAX_NOTES = 20

app = typer.Typer()


@app.command()
def backtest(
    file: Annotated[Path, typer.Argument(metavar="FILE.csv", help="With the columns date and value.")],
    holidays: Annotated[
        str | None, typer.Option(metavar="REGION", help="Whose public holidays count: DE, US, DE-HE...")
    ] = None,
    sensitivity: Annotated[Sensitivity, typer.Option(help="As in the option 'anomalies'.")] = "normal",
    as_json: JsonOption = False,
) -> None:
    """Judge each day of a series as the checks would."""
    from kms_pipeline.quality import backtest as series_test
    from kms_pipeline.spec.topic import check_region

    try:
        region = None if holidays is None else check_region(holidays)
    except ValueError as error:
        raise UsageError(f"--holidays: {error}") from None
    if not file.is_file():
        raise UsageError(f"No file '{file}'. Name one with the columns date and value.")
    try:
        series = series_test.read_series(file)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    for note in series.notes[:MAX_NOTES]:
        print(note, file=sys.stderr)
    if len(series.notes) > MAX_NOTES:
        print(f"... and {len(series.notes) - MAX_NOTES} more.", file=sys.stderr)

    days = series_test.backtest(series.values, sensitivity=sensitivity, region=region)
    rows = days.astype(object).where(days.notna(), None).to_dict("records")
    if as_json:
        print_json(rows)
    else:
        print(",".join(days.columns))
        for row in rows:
            print(",".join(map(_cell, row.values())))
    if judged := days["expected"].count():
        print(f"Flagged {days['flagged'].sum()} of the {judged} days that have a forecast.", file=sys.stderr)
    else:
        print("No day has a forecast: that takes a week of history.", file=sys.stderr)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None else str(value).lower()
