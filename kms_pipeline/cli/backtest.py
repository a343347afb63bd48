"""`kms backtest`: the checks, tried on a series in a file or on a table's past."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from kms_pipeline.cli.arguments import JsonOption, ProjectOption, print_json
from kms_pipeline.cli.words import tell
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.quality import Anomalies, Sensitivity

MAX_NOTES = 20

app = typer.Typer()


@app.command()
def backtest(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE.csv]", help="With the columns date and value.")
    ] = None,
    table: Annotated[
        str | None,
        typer.Option(metavar="TOPIC/TABLE", help="Try this table's loaded deliveries, in place of a file."),
    ] = None,
    holidays: Annotated[
        str | None, typer.Option(metavar="REGION", help="Whose public holidays count: DE, US, DE-HE...")
    ] = None,
    sensitivity: Annotated[
        Sensitivity | None,
        typer.Option(help="As in the option 'anomalies'. Default: the table's, else normal."),
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what the checks would have flagged, in a series of counts or in a table's past deliveries."""
    from kms_pipeline.spec.topic import check_region

    try:
        region = None if holidays is None else check_region(holidays)
    except ValueError as error:
        raise UsageError(f"--holidays: {error}") from None
    if file and not table:
        _try_series(file, sensitivity or "normal", region, as_json=as_json)
    elif table and not file:
        _try_table(project, table, sensitivity, region, as_json=as_json)
    else:
        raise UsageError(
            "Name either a file with the columns date and value, or a table with --table TOPIC/TABLE."
        )


def _try_table(
    folder: Path | None, path: str, sensitivity: Sensitivity | None, region: str | None, *, as_json: bool
) -> None:
    from kms_pipeline.quality.anomalies import options_of, reasons_to_hold
    from kms_pipeline.quality.rescoring import read_deliveries, rescore
    from kms_pipeline.spec.project import load_project
    from kms_pipeline.spec.workflows import Graph
    from kms_pipeline.sql.connection import Warehouse
    from kms_pipeline.state.migrations import migrate
    from kms_pipeline.storage.archive import Archive

    project = load_project(folder)
    stage = project.table(path)
    # Users try this before they turn the checks on, so it does not ask whether they are.
    options, topic = options_of(stage), stage.topic
    options = Anomalies(sensitivity=sensitivity or options.sensitivity, columns=options.columns or True)
    tables = topic.tables | {stage.subtopic: stage.table.model_copy(update={"anomalies": options})}
    stage = Graph(topic.model_copy(update={"tables": tables, "holidays": region or topic.holidays}))[
        stage.name
    ]
    rows: list[dict[str, Any]] = []
    with closing(Warehouse(project)) as warehouse, warehouse.session() as session:
        migrate(session)
        deliveries = read_deliveries(session, stage, Archive(project), lambda line: tell(line, err=True))
        for delivery, scores in rescore(stage, deliveries):
            reasons = reasons_to_hold(stage, delivery.period, scores)
            period = topic.calendar.label(delivery.period)
            rows.append(
                {"period": period, "scored": bool(scores), "flagged": bool(reasons), "findings": reasons}
            )
            for reason in () if as_json else reasons:
                tell(f"{period}  {reason}")
    if as_json:
        print_json(rows)
    flagged, scored = (sum(row[what] for row in rows) for what in ("flagged", "scored"))
    if scored:
        tell(
            f"Flagged {flagged} of the {scored} deliveries that have enough history. 'hold' keeps a flagged one out.",
            err=True,
        )
    else:
        tell(
            f"No delivery of {path} has enough history: that takes five earlier ones, and for days a week.",
            err=True,
        )


def _try_series(file: Path, sensitivity: Sensitivity, region: str | None, *, as_json: bool) -> None:
    from kms_pipeline.quality import backtest as series_test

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
    if scored := days["expected"].count():
        print(f"Flagged {days['flagged'].sum()} of the {scored} days that have a forecast.", file=sys.stderr)
    else:
        print("No day has a forecast: that takes a week of history.", file=sys.stderr)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None else str(value).lower()
