"""Users' views on a column that gets a wider type.

PostgreSQL alters no column that a view uses. So the views are dropped and created again in the same
transaction, but only if nothing of them is lost by that.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relations
from kms_pipeline.spec.workflows import Graph, Workflow, in_order
from kms_pipeline.sql.catalog import Retyping, stored_columns
from kms_pipeline.sql.session import Session, StatementError

_VIEWS = """
WITH RECURSIVE uses (view, relation, number) AS NOT MATERIALIZED (
    SELECT ev_class, refobjid, refobjsubid FROM pg_rewrite
    JOIN pg_depend ON (classid, objid, refclassid) = ('pg_rewrite'::regclass, pg_rewrite.oid, 'pg_class'::regclass)
    WHERE rulename = '_RETURN' AND refobjid <> ev_class
), affected (view) AS (
    SELECT view FROM unnest(:tables::text[], :columns::text[]) AS changed (table_name, column_name)
    JOIN uses ON relation = to_regclass(table_name)
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (relation, number)
    WHERE column_name IS NULL OR column_name = attname
    UNION
    SELECT uses.view FROM affected JOIN uses ON relation = affected.view
)
SELECT name, owner,
    ARRAY(SELECT (pg_identify_object('pg_class'::regclass, relation, 0)).identity FROM uses
          WHERE view = v.oid AND relation IN (SELECT view FROM affected)) AS reads,
    ARRAY[format('CREATE VIEW %s %s AS %s', name, 'WITH (' || array_to_string(reloptions, ', ') || ')',
                 pg_get_viewdef(v.oid))]
    || ARRAY(SELECT format('COMMENT ON %s IS %L', coalesce('COLUMN ' || name || '.' || quote_ident(attname),
                                                           'VIEW ' || name), description)
             FROM pg_description LEFT JOIN pg_attribute ON (attrelid, attnum) = (objoid, objsubid)
             WHERE (classoid, objoid) = ('pg_class'::regclass, v.oid)) AS definition,
    granted.statements AS grants,
    CASE
        WHEN relkind = 'm' THEN 'it is materialized, and would lose its rows'
        WHEN relpersistence = 't' THEN 'it is a temporary view of another session'
        WHEN attached.objects IS NOT NULL THEN 'that would lose ' || attached.objects
        WHEN EXISTS (SELECT FROM pg_seclabel WHERE (classoid, objoid) = ('pg_class'::regclass, v.oid))
            THEN 'that would lose its security label'
        WHEN EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = ('pg_class'::regclass, v.oid) AND deptype = 'e')
            THEN 'it belongs to an extension'
        WHEN granted.by_others THEN 'that would lose grants that a role other than its owner has given'
        WHEN NOT pg_has_role(relowner, 'USAGE') OR NOT pg_has_role(
                relowner, CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END)
            THEN format('it belongs to %s (to allow it: GRANT %s TO %I)', owner, owner, current_user)
        WHEN NOT has_schema_privilege(relowner, relnamespace, 'CREATE') AND current_setting('is_superuser') = 'off'
            THEN format('its owner %s may not create anything in its schema', owner)
    END AS obstacle
FROM pg_class AS v,
LATERAL (SELECT (pg_identify_object('pg_class'::regclass, v.oid, 0)).identity, relowner::regrole::text)
    AS named (name, owner),
LATERAL (
    SELECT bool_or(grantor <> relowner) AS by_others,
           coalesce(array_agg(format(
               'GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(attname) || ')', name,
               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
               CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)), '{}') AS statements
    FROM (SELECT NULL::name, coalesce(relacl, acldefault('r', relowner))
          UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = v.oid) AS lists (attname, list),
         aclexplode(list)
) AS granted,
LATERAL (
    SELECT string_agg(DISTINCT pg_describe_object(classid, objid, objsubid), ', ') AS objects FROM pg_depend
    WHERE deptype <> 'i'
      AND ((refclassid, refobjid) = ('pg_class'::regclass, v.oid)
           OR refclassid = 'pg_type'::regclass
              AND refobjid IN (reltype, (SELECT typarray FROM pg_type WHERE oid = reltype)))
      AND NOT (classid = 'pg_rewrite'::regclass AND EXISTS (
          SELECT FROM pg_rewrite WHERE oid = objid AND rulename = '_RETURN'
                                   AND ev_class IN (SELECT view FROM affected)))
) AS attached
WHERE v.oid IN (SELECT view FROM affected)
"""
_GRANTEES = """
SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = :name::regclass
"""


@dataclass(frozen=True)
class View:
    name: str
    """With its schema. This and the owner are quoted where a statement needs it."""
    owner: str
    reads: list[str]
    """The other affected views that it reads."""
    definition: list[str]
    """The statements that create it with its options and comments."""
    grants: list[str]
    obstacle: str | None
    """Why it cannot be created again as it is."""

    @property
    def refusal(self) -> str:
        return (
            f"kms cannot create the view {self.name} again, because {self.obstacle}. "
            "Drop that view before the load, and create it anew afterwards."
        )


def views_under(session: Session, statements: Iterable[str]) -> list[View]:
    """The views that keep these statements from running, each after those that it reads."""
    changed = [(sql.relation, sql.column) for sql in statements if isinstance(sql, Retyping)]
    return _views_on(session, [(str(relation), column) for relation, column in changed])


@contextmanager
def set_aside(session: Session, statements: list[str]) -> Iterator[None]:
    """Inside a transaction, drops the views that are in the way of the statements, and then creates them again."""
    views = _movable(session, statements)
    if views:
        # This changes nothing, but locks each view, so that nobody replaces it after it has been read.
        session.run(";".join(f"ALTER VIEW {view.name} OWNER TO {view.owner}" for view in reversed(views)))
        views = _movable(session, statements)
    for view in reversed(views):
        session.run(f"DROP VIEW {view.name}")
    yield
    for view in views:
        _create(session, view)


def foresee(session: Session, graph: Graph, raw: Workflow, statements: list[str]) -> list[dict[str, object]]:
    """For a plan: the views that a table's pending changes meet, each with a sentence about what will happen.

    A derived table's new types are known only once raw has changed. So each of its columns that has the
    old type of a widened column counts as one that may follow.
    """
    old_types = {
        stored_columns(session, sql.relation)[sql.column]
        for sql in statements
        if isinstance(sql, Retyping) and sql.column and sql.relation == Relations.of(raw).raw
    }
    derived = [
        w for w in graph.values() if old_types and w.traits.is_derived and raw.name in graph.upstream[w.name]
    ]
    following = [
        (str(table), column)
        for table in (Relations.of(workflow).refined for workflow in derived)
        for column, type_ in stored_columns(session, table).items()
        if type_ in old_types
    ]
    path = f"{raw.topic.name}/{raw.subtopic}"
    found: dict[str, dict[str, object]] = {}
    for views, verb in ((views_under(session, statements), "will"), (_views_on(session, following), "may")):
        for view in views:
            message = (
                f"The change of {path} {verb} fail the load: {view.refusal}"
                if view.obstacle
                else f"The view {view.name} {verb} be created again for the change of {path}."
            )
            found.setdefault(
                view.name, {"view": view.name, "blocks": bool(view.obstacle), "message": message}
            )
    return list(found.values())


def _views_on(session: Session, columns: Sequence[tuple[str, str | None]]) -> list[View]:
    if not columns:
        return []
    tables, names = zip(*columns, strict=True)
    views = {row["name"]: View(**row) for row in session.records(_VIEWS, tables=tables, columns=names)}
    return [views[name] for name in in_order({name: view.reads for name, view in views.items()}, "views")]


def _movable(session: Session, statements: list[str]) -> list[View]:
    views = views_under(session, statements)
    if refusals := [view.refusal for view in views if view.obstacle]:
        raise KmsError(f"a column has to change under a view, and {' '.join(refusals)}")
    return views


def _create(session: Session, view: View) -> None:
    try:
        session.run(";\n".join([*view.definition, f"ALTER VIEW {view.name} OWNER TO {view.owner}"]))
    except StatementError as error:
        raise KmsError(
            f"the view {view.name} cannot be created again on the changed table: {error}. "
            "Drop that view, run this again, and create the view anew."
        ) from None
    # Default privileges may have given the new view grants that the old one did not have.
    grantees = ", ".join(name for (name,) in session.rows(_GRANTEES, name=view.name))
    session.run(";\n".join([f"REVOKE ALL ON {view.name} FROM {grantees or 'PUBLIC'}", *view.grants]))
