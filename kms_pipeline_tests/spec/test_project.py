from datetime import date
from textwrap import indent

import pytest

from kms_pipeline.spec import document, secrets
from kms_pipeline.spec.errors import KmsError, UsageError
from kms_pipeline.spec.project import load_project

HEAD = "topic: shop\nstart: 2022-04-01\n"


def topic(options="", columns="{id: bigint}", name="orders"):
    """The table's own options start on line 7."""
    return f"{HEAD}tables:\n  {name}:\n    file: o.csv\n    columns: {columns}\n{indent(options, '    ')}\n"


@pytest.fixture
def load(tmp_path):
    def run(shop, settings=None, **others):
        (tmp_path / "topics").mkdir(exist_ok=True)
        for name, text in {"shop": shop, **others}.items():
            (tmp_path / "topics" / f"{name}.yaml").write_bytes(
                text.encode() if isinstance(text, str) else text
            )
        if settings:
            (tmp_path / "kms.yaml").write_text(settings)
        return load_project(tmp_path)

    return run


@pytest.fixture
def error(load):
    def run(*texts, **others):
        with pytest.raises(UsageError) as raised:
            load(*texts, **others)
        return str(raised.value)

    return run


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())


KEYED = "key: id\ndelivery: delta\n"
WRONG = [
    (topic("histroy: true"), 7, "unknown option 'histroy'. Did you mean 'history'?"),
    (topic(columns="{id: bigynt}"), 6, "unknown type 'bigynt'. Did you mean 'bigint'?"),
    (topic(columns="{id: {type: numeric(10,2)}}"), 6, 'quote a value that holds a comma: "numeric(10,2)"'),
    (topic(columns="{id: int}"), 6, "unknown type 'int'. Did you mean 'integer'?"),
    (topic(columns="{id: 'DECIMAL(6,2)'}"), 6, "Did you mean 'numeric(6,2)'?"),
    (topic(columns="{id: nvarchar}"), 6, "Did you mean 'text'?"),
    (topic(columns="{id: datetime}"), 6, "Did you mean 'timestamp'?"),
    (HEAD + "end: 9999-12-31", 3, "leave 'end' out"),
    (topic("start: 0222-04-01"), 7, "not in the years 1900 to 2999"),
    (topic(columns="{id: varchar}"), 6, "needs one length"),
    (topic(columns="{id: {type: integer, default: none}}"), 6, "'none' is no integer"),
    (topic(columns="{id: {type: jsonb, default: NaN}}"), 6, "'NaN' is no jsonb"),
    (topic(columns="{id: {type: timestamp, default: 2022-W01-1}}"), 6, "is no timestamp"),
    (topic(columns="{id: {type: text, formats: '%Y'}}"), 6, "'formats' is for dates"),
    (topic(columns="{id: {type: date, formats: DD.MM.YYYY}}"), 6, "is no strptime pattern"),
    (topic(columns="{id: {type: date, formats: '%Y-%Q'}}"), 6, "is no strptime pattern"),
    (topic(columns="{id: {type: text, references: shops}}"), 6, "no table 'shops'"),
    (topic(columns="{_line: text}"), 6, "cannot name a column"),
    (topic(columns="{xmin: text}"), 6, "is taken"),
    (topic(columns="{" + "ä" * 32 + ": text}"), 6, "63 bytes"),
    (topic(KEYED + "history: true", name="t" * 60), 4, "_hist' passes PostgreSQL's 63 bytes"),
    (topic(name="Orders"), 4, "no valid name"),
    (topic("key: [idd]\ndelivery: full"), 7, "no column 'idd'. Did you mean 'id'?"),
    (topic("key: id"), 7, "needs 'delivery: delta'"),
    (topic("history: true"), 7, "'history' needs a 'key'"),
    (topic("enabled: maybe"), 7, "should be true or false, not 'maybe'"),
    (topic("max_rejects: 120%"), 7, "neither a count"),
    (topic("filter: none.sql"), 7, "cannot read none.sql"),
    (topic("format: {encoding: utf-9}"), 7, "unknown encoding"),
    (topic("format: {delimiter: ''}"), 7, "delimiter"),
    (topic("format: {delimiter: ';', quote: ';'}"), 7, "must differ"),
    (topic("file: p.csv"), 7, "'file' is given twice"),
    (topic("ready: {date}.ok"), 7, "not valid YAML"),
    (topic("source: ${NOT_SET_ANYWHERE}"), 7, "NOT_SET_ANYWHERE is not set"),
    (topic("depends_on: [export]"), 7, "no workflow 'export'"),
    (topic("expect: {raw_insert_cnt: {min: 1}}"), 7, "Did you mean 'raw_insert_count'?"),
    (topic().replace("2022-04-01", "1.4.2022"), 2, "Write it as 2022-12-31"),
    (topic().replace("start: 2022-04-01\n", ""), 1, "the option 'start' is missing"),
    (topic() + "timezone: Berlin", 8, "unknown time zone"),
    (topic() + "after: crm", 8, "no topic 'crm'"),
    ("", 1, "the option 'topic' is missing"),
    ("- a\n", 1, "should be a mapping"),
]


@pytest.mark.parametrize(("text", "line", "cause"), WRONG, ids=[cause for *_, cause in WRONG])
def test_a_wrong_spec_gives_file_line_and_cause(error, text, line, cause):
    message = error(text)
    assert message.startswith(f"topics/shop.yaml:{line}: ") and cause in message, message


def test_scalars_stay_what_they_look_like(load):
    project = load(topic(columns="{id: {type: text, default: 0042, values: [NO, NULL, 1.10, 0042]}}"))
    column = project.table("shop/orders").table.columns["id"]
    assert (column.default, column.values) == ("0042", ("NO", "NULL", "1.10", "0042"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spec_saved_on_windows(load, encoding):
    text = topic(columns="{größe: text}").replace("\n", "\r\n")
    assert list(load(text.encode(encoding)).table("shop/orders").table.columns) == ["größe"]


def test_a_spec_in_another_encoding_is_refused(error):
    assert "topics/shop.yaml: cannot be read as UTF-8" in error(topic("# größe").encode("cp1252"))


def test_variables_and_anchors(load, monkeypatch):
    monkeypatch.setenv("FIRST_DAY", "2022-05-01")
    text = topic("start: ${FIRST_DAY}\nsource: $${HOME}").replace("orders:", "orders: &base")
    tables = load(text + "  more: {<<: *base, file: m.csv}").graph("shop").topic.tables
    assert (tables["more"].start, tables["more"].source, tables["more"].file) == (
        date(2022, 5, 1),
        "${HOME}",
        "m.csv",
    )


def test_cycles_name_their_members(error):
    workflows = "workflows:\n  a: {command: x, depends_on: b}\n  b: {command: x, depends_on: a}\n"
    assert error(HEAD + workflows).endswith(("in a cycle: a -> b -> a", "in a cycle: b -> a -> b"))
    crm = topic().replace("shop", "crm") + "after: shop"
    assert error(topic() + "after: crm", crm=crm).endswith("in a cycle: crm -> shop -> crm")


def test_a_topic_stands_in_one_file(error):
    assert error(topic(), two=topic()) == "topics/two.yaml:1: the topic 'shop' is in topics/shop.yaml too"


def test_a_folder_that_is_no_project_names_the_way_out(tmp_path):
    with pytest.raises(UsageError, match="kms init"):
        load_project(tmp_path)


def test_yaml_past_a_limit_is_refused(error, monkeypatch):
    assert "nested more than 32" in error("a: " + "[" * 100)
    assert "aliases nest more than 32" in error("a: &a [*a]")
    assert "larger than 5,000,000 bytes" in error("#" * 5_000_001)
    assert "more than 750 columns" in error(topic(columns=str({f"c{n}": "text" for n in range(751)})))
    monkeypatch.setattr(document, "MAX_VALUES", 5000)
    laughs = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
    assert "once the aliases are written out" in error(laughs)


def test_a_long_text_that_aliases_repeat_is_refused(error):
    text = f"a: &a {'x' * 1_000_000}\nb: &b [{'*a,' * 300}]\nc: [{'*b,' * 300}]"
    assert "once the aliases are written out" in error(text)


def test_passwords_in_a_spec_stay_out_of_later_messages(load, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "t0ken-value")
    load(
        topic("source: sftp://etl:s3cr%40t-word@example.test/in")
        + "on_failure: [{command: 'x ${API_TOKEN}'}]",
        "warehouse: postgresql://etl:hunter22@example.test/dwh\nnotify: ['slack://AAA/BBB/CCC']",
    )
    message = str(KmsError("hunter22 s3cr@t-word t0ken-value slack://AAA/BBB/CCC postgresql://u:pw@h/db"))
    assert message == "*** *** *** *** postgresql://u:***@h/db"


def test_a_wrong_option_does_not_show_its_password(error):
    assert "hunter22" not in error(topic(), "undo_days: postgresql://etl:hunter22@example.test/dwh")
    assert "hunter22" not in error(topic(), "warehouse: [postgresql://etl:hunter22@example.test/dwh")


def test_the_environment_wins_over_the_settings(load, monkeypatch):
    monkeypatch.setenv("KMS_WAREHOUSE_URL", "postgresql:///other")
    assert load(topic(), "warehouse: ${NOT_SET_ANYWHERE}").settings.warehouse == "postgresql:///other"
