"""Who sees which column, and how. It reads the spec alone."""

from collections.abc import Iterator

from kms_pipeline.hub.definition import Feed, HubDefinition
from kms_pipeline.hub.disclosure import disclosure_of, linked_columns
from kms_pipeline.hub.filters import is_filtered


def access_of(hub: HubDefinition) -> list[dict[str, str]]:
    """One record for each instance, table and column. A table that an instance does not get is left out."""
    return [
        {
            "instance": feed.instance,
            "table": feed.store.path,
            "column": name,
            "sees": mask,
            "rows": _rows(feed),
        }
        for feed in hub.feeds
        for name, mask in disclosure_of(feed).items()
    ]


def access_warnings(hub: HubDefinition) -> Iterator[str]:
    """Clear columns that are named like a masked or filtered key, and that no reference links to it."""
    for owner in (feed for feed in hub.feeds if len(feed.store.table.key) == 1):
        [key] = owner.store.table.key
        is_masked = disclosure_of(owner)[key] != "clear"
        if not is_masked and not is_filtered(owner):
            continue
        linked = {(feed.store, name) for feed, name in linked_columns(owner, key)}
        for feed in (feed for feed in hub.feeds if feed.instance == owner.instance):
            for name in feed.subset.clear:
                if (feed.store, name) not in linked and _looks_like_key(feed, name, owner):
                    target = owner.store.name if owner.store.topic is feed.store.topic else owner.store.path
                    shown = "real values" if is_masked else "values"
                    yield (
                        f"{feed.instance}: {feed.store.path}.{name} is clear and has no 'references', so it may show "
                        f"{shown} of {owner.store.path}.{key}{', of filtered rows too' * is_filtered(owner)}. "
                        f"Give it 'references: {target}', or a mask."
                    )


def _looks_like_key(feed: Feed, name: str, owner: Feed) -> bool:
    """For `customers.id`: `customer` and `customer_id`. A bare `id` in its own table's key does not count."""
    [key], table = owner.store.table.key, owner.store.name
    nouns = {table, table.removesuffix("s"), table.removesuffix("es"), table.removesuffix("ies") + "y"}
    is_own_name = name == key and ("_" in key or name not in feed.store.table.key)
    return is_own_name or name in nouns or any(name.endswith(f"{noun}_{key}") for noun in nouns)


def _rows(feed: Feed) -> str:
    limits = [f"where {' '.join(feed.subset.where.split())}"] if feed.subset.where else []
    limits += [f"a sample of {feed.subset.sample}"] if feed.subset.sample else []
    limits += [f"as {parent.store.path}" for _, parent, _ in feed.parents() if is_filtered(parent)]
    return ", ".join(limits) or "all"
