"""What instances have pulled and may no longer see, because a mask or a filter has changed or a key has left."""

import re
from dataclasses import dataclass

from kms_pipeline.hub.definition import Feed, view_of
from kms_pipeline.hub.disclosure import disclosure_of, is_identifying
from kms_pipeline.hub.filters import conditions, departed_query
from kms_pipeline.sql.session import Session

_THIS_FEED = "(instance, table_name) = (:instance, :path)"


@dataclass(frozen=True)
class Exposure:
    instance: str
    table: str
    columns: list[str]
    narrowed: bool
    departed: int

    def __str__(self) -> str:
        held = [f"{', '.join(self.columns)} as pulled before the masks changed"] * bool(self.columns)
        held += ["rows that were pulled before the filter changed"] * self.narrowed
        keys = (
            "1 key that no longer passes"
            if self.departed == 1
            else f"{self.departed:,} keys that no longer pass"
        )
        held += [f"the rows of {keys} 'where'"] * bool(self.departed)
        return (
            f"{self.instance} still holds from {self.table}: {'; '.join(held)}. To replace or remove that, "
            "run in its project: kms hub refresh --yes"
        )


def note_changes(session: Session, feed: Feed) -> None:
    """Marks the pulled batches that the spec outdates. Call it before the feed and its views are written."""
    values = {"instance": feed.instance, "path": feed.store.path}
    stored = session.rows(f"SELECT disclosure, judge FROM hub.feeds WHERE {_THIS_FEED}", **values)
    if not stored:
        return
    [(before, old_filter)], now = stored, disclosure_of(feed)
    before = before or now | dict.fromkeys(_clear_in_view(session, feed), "clear")
    exposed = [
        name
        for name, mask in now.items()
        if before.get(name, mask) not in (mask, "null")
        and not before[name].startswith("constant")
        and (mask != "clear" or is_identifying(feed.store.table, name))
    ]
    narrowed = any(condition not in old_filter for condition in conditions(feed))
    if exposed or narrowed:
        session.run(
            f"""
            UPDATE hub.feeds SET narrowed_id = nextval('hub.ids') WHERE {_THIS_FEED} AND :narrowed;
            UPDATE hub.batches
            SET exposed = ARRAY(SELECT DISTINCT unnest(exposed || :exposed::text[])),
                narrowed = narrowed OR :narrowed, outdated_id = (SELECT nextval('hub.ids'))
            WHERE feed = (SELECT feed FROM hub.feeds WHERE {_THIS_FEED}) AND jsonb_array_length(parts -> 'parts') > 0
            """,
            **values,
            exposed=exposed,
            narrowed=narrowed,
        )


def record_disclosure(session: Session, feed: Feed) -> None:
    session.run(
        f"UPDATE hub.feeds SET (disclosure, departed) = (:disclosure, :departed) WHERE {_THIS_FEED}",
        instance=feed.instance,
        path=feed.store.path,
        disclosure=disclosure_of(feed),
        departed=departed_query(feed),
    )


def read_exposures(session: Session) -> list[Exposure]:
    rows = session.rows(
        """
        SELECT instance, table_name,
               ARRAY(SELECT DISTINCT unnest(exposed) FROM hub.batches WHERE feed = f.feed ORDER BY 1),
               EXISTS (SELECT FROM hub.batches WHERE feed = f.feed AND narrowed),
               (SELECT count(*) FROM hub.departed(f) WHERE is_new)
        FROM hub.feeds AS f WHERE active ORDER BY 1, 2
        """
    )
    return [Exposure(*row) for row in rows if any(row[2:])]


def _clear_in_view(session: Session, feed: Feed) -> list[str]:
    """The first release recorded no masks. In its views, a clear column stands alone on a line."""
    view = str(view_of(feed.instance, feed.store.path))
    text = session.value("SELECT pg_get_viewdef(to_regclass(:view))", view=view) or ""
    return re.findall(r'(?m)^    (?:_r\.)?"?(\w+)"?,?$', text)
