"""A wrong spec shows all its errors at once, and no error that only follows from another."""

import pytest

from kms_pipeline.spec.errors import SpecError
from kms_pipeline.spec.project import load_project

SHOP = """\
topic: shop
start: 2022-04-01
timezone: Europe/Berlin
tables:
  customers:
    file: c_{date}.csv
    key: id
    delivery: full
    history: true
    columns:
      id: bigint
      since: {type: date, formats: "%d.%m.%Y"}
  orders:
    file: o_{date}.csv
    max_rejects: 5%
    expect: {raw_insert_count: {min: 1}}
    columns:
      customer: {type: bigint, references: customers}
      total: numeric(10,2)
workflows:
  report:
    command: [echo, done]
    depends_on: [raw/orders]
"""
# What is right, what is wrong in its place, the line, and a part of the message.
MISTAKES = {
    "start": ("2022-04-01", "1.4.2022", 2, "Write it as 2022-12-31"),
    "zone": ("Europe/Berlin", "Berlin", 3, "unknown time zone"),
    "tables": ("tables:", "tabels:", 4, "Did you mean 'tables'?"),
    "pattern": ("c_{date}", "c_{day}", 6, "no name pattern"),
    "key": ("key: id", "key: idd", 7, "no column 'idd'"),
    "key option": ("key: id", "keys: id", 7, "Did you mean 'key'?"),
    "delivery": ("delivery: full", "delivery: whole", 8, "not 'whole'"),
    "history": ("history:", "histroy:", 9, "Did you mean 'history'?"),
    "key type": ("id: bigint", "id: bigynt", 11, "unknown type 'bigynt'"),
    "type": ("type: date", "type: day", 12, "unknown type 'day'"),
    "variable": ("o_{date}.csv", "${NOT_SET_ANYWHERE}", 14, "NOT_SET_ANYWHERE is not set"),
    "limit": ("5%", "500%", 15, "neither a count"),
    "metric": ("raw_insert_count", "raw_inserts", 16, "no metric 'raw_inserts'"),
    "reference": ("references: customers", "references: clients", 18, "no table 'clients'"),
    "comma": ("numeric(10,2)", "{type: numeric(10,2)}", 19, "quote a value that holds a comma"),
    "command": ("command:", "run_this:", 22, "unknown option 'run_this'"),
    "dependency": ("[raw/orders]", "[raw/returns]", 23, "no workflow 'raw/returns'"),
}


def problems(root, *mistakes, **files):
    text = SHOP
    for name in mistakes:
        text = text.replace(*MISTAKES[name][:2])
    (root / "topics").mkdir(exist_ok=True)
    for name, content in {"shop": text, **files}.items():
        (root / ("kms.yaml" if name == "kms" else f"topics/{name}.yaml")).write_text(content)
    with pytest.raises(SpecError) as raised:
        load_project(root)
    assert str(raised.value).splitlines() == list(map(str, raised.value.problems))
    return raised.value.problems


@pytest.mark.parametrize(
    "mistakes",
    [
        *([name] for name in MISTAKES),
        ["zone", "key", "history", "limit", "dependency"],
        ["start", "tables", "delivery", "type", "metric"],
        ["pattern", "key option", "variable", "comma", "command"],
        ["key", "history", "type", "reference", "dependency"],
    ],
    ids=", ".join,
)
def test_each_mistake_is_shown_once_with_its_line(tmp_path, mistakes):
    found = problems(tmp_path, *mistakes)
    assert [problem.line for problem in found] == [MISTAKES[name][2] for name in mistakes], found
    assert all(MISTAKES[name][3] in problem.message for name, problem in zip(mistakes, found, strict=True))


def test_the_errors_of_all_files_are_shown(tmp_path):
    crm = "topic: crm\nstart: 2022-04-01\nafter: [shop, erp]\nlag: -1\nlag: 2\nworkflows: {a: {command: x}}\n"
    found = problems(tmp_path, "zone", crm=crm, kms="paralel: 2\nundo_days: many\n")
    assert [(problem.file, problem.line) for problem in found] == [
        ("kms.yaml", 1),
        ("kms.yaml", 2),
        ("topics/crm.yaml", 3),
        ("topics/crm.yaml", 4),
        ("topics/crm.yaml", 5),
        ("topics/shop.yaml", 3),
    ]


def test_a_file_with_thousands_of_errors_shows_the_first_hundred(tmp_path):
    tables = "".join(f"  t{n}: {{file: f, columns: {{id: bigynt}}}}\n" for n in range(2000))
    found = problems(tmp_path, shop=f"topic: shop\nstart: 2022-04-01\ntables:\n{tables}")
    assert [problem.line for problem in found] == list(range(4, 104))
