"""The manual is complete, and what it shows is true."""

import os
import re
import subprocess
import typing
from pathlib import Path

import pytest
import typer

from kms_pipeline import cluster
from kms_pipeline.cli import app
from kms_pipeline.spec.options import Options
from kms_pipeline.spec.project import Settings
from kms_pipeline.spec.topic import Topic
from kms_pipeline_tests.feed import KMS, loaded

CHECKOUT = Path(__file__).parents[1]
DOCS = CHECKOUT / "docs"
PAGES = {path.relative_to(DOCS).as_posix(): path.read_text() for path in DOCS.rglob("*.md")}
README = (CHECKOUT / "README.md").read_text()
OPTION_TABLES = {
    "kms": ("reference/options.md", "kms.yaml"),
    "kms.hub": ("reference/hub.md", "Options under `hub`"),
    "kms.hub.instances.tables": ("reference/hub.md", "Options under `hub`"),
    "topic": ("reference/options.md", "A topic"),
    "topic.tables": ("reference/options.md", "A table"),
    "topic.tables.columns": ("reference/files.md", "Column options"),
    "topic.tables.columns.references": ("reference/options.md", "References"),
    "topic.tables.refined": ("reference/options.md", "Refined"),
    "topic.workflows": ("reference/options.md", "A custom workflow"),
}


def commands(command, path="kms"):
    if not hasattr(command, "commands"):
        return [(path, command)]
    return [found for name, child in command.commands.items() for found in commands(child, f"{path} {name}")]


def options(annotation, path):
    """Each option as the path that leads to it, such as `topic.tables.format.quote`."""
    if isinstance(annotation, type) and issubclass(annotation, Options):
        for name, field in annotation.model_fields.items():
            yield (inner := f"{path}.{field.alias or name}")
            yield from options(field.annotation, inner)
    for argument in typing.get_args(annotation):
        yield from options(argument, path)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def rows(text):
    """Each row of a table, as its first cell and as a whole."""
    return [(row.split("|")[1], row) for row in re.findall(r"^\|.*", text, re.MULTILINE)]


def code_words(text):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", text))))


def missing_commands(page):
    """A flag counts only in a row of its own command."""
    missing = []
    for path, command in commands(typer.main.get_command(app)):
        own = [row for first, row in rows(page) if re.search(rf"`{path}[ `]", first)]
        if not own:
            missing.append(path)
        if path == "kms run":
            own += [first for first, _ in rows(page) if first.startswith(" `--")]
        named = {"--project", *code_words("".join(own))}
        named |= {"--json" for row in own if row.endswith("JSON |")}
        flags = [flag for one in command.params for flag in (*one.opts, *one.secondary_opts)]
        missing += [f"{path} {flag}" for flag in flags if flag.startswith("--") and flag not in named]
    return missing


def missing_options(pages):
    """An option counts in the table of its block, or beside the option that holds it. Namesakes do not count."""
    reference = "\n\n".join(text for page, text in pages.items() if page.startswith("reference/"))
    parts = re.split(r"\n\n|\n(?=\|)", re.sub(r"(?s)```.*?```", "", reference))  # paragraphs and rows
    missing = []
    for path in [*options(Settings, "kms"), *options(Topic, "topic")]:
        block, _, name = path.rpartition(".")
        holder = block.rpartition(".")[2]
        if block in OPTION_TABLES:
            page, heading = OPTION_TABLES[block]
            section = pages[page].partition(f"# {heading}\n")[2].partition("\n##")[0]
            places = [first for first, _ in rows(section)]
        else:
            places = [part for part in parts if holder in code_words(part)]
        if name not in code_words("".join(places)):
            missing.append(path)
    return missing


def test_each_command_is_documented_with_its_flags():
    assert missing_commands(PAGES["reference/commands.md"]) == []


def test_each_option_and_variable_is_documented():
    assert missing_options(PAGES) == []
    source = "".join(path.read_text() for path in (CHECKOUT / "kms_pipeline").rglob("*.py"))
    assert (
        set(re.findall(r"\bKMS_[A-Z_]+", source)) - set(re.findall(r"KMS_\w+", "".join(PAGES.values())))
        == set()
    )


@pytest.mark.parametrize(
    ("words", "missed"),
    [
        ("| `kms db stop` ", "kms db stop"),
        ("`--header` or", "kms add --header"),
        ("`--no-header`", "kms add --no-header"),
        ("| `--accept` ", "kms run --accept"),
        ("[--today DAY]", "kms hub cleanup --today"),
        ("`enabled`, `timeout`, ", "topic.tables.timeout"),
        ("| `at` ", "topic.tables.columns.references.at"),
        ("`table`, `source` and", "kms.hub.replicas.source"),
    ],
)
def test_a_gap_in_the_manual_is_found_although_the_word_stands_elsewhere(words, missed):
    pages = {page: text.replace(words, "| " * words.startswith("|")) for page, text in PAGES.items()}
    assert missed in missing_commands(pages["reference/commands.md"]) + missing_options(pages)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for name, text in [*PAGES.items(), ("../README.md", README)]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (DOCS / name).parent / file if file else DOCS / name
            assert target.exists(), (name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                    name,
                    anchor,
                )
    assert [page for page in PAGES if f"docs/{page}" not in README] == []


def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path):
    try:
        result = subprocess.run(
            ["sh", "-ec", "".join(blocks("tutorial.md", "sh"))],
            cwd=tmp_path,
            env={**os.environ, "PATH": f"{Path(KMS).parent}{os.pathsep}{os.environ['PATH']}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    finally:
        cluster.stop(tmp_path / "shop" / ".kms")
    assert result.returncode == 0, result.stdout
    for shown in blocks("tutorial.md", "text"):
        assert shown in result.stdout, result.stdout


def test_the_recipes_find_what_they_promise(feed):
    feed.topic(blocks("how-to/rules.md", "yaml")[0], name="shop", days=1)
    feed.deliver("customers", 1, "customer_id,turnover", "1,10", "2,99")
    orders = ["1,A,1,10,2022-04-01", "2,A,2,5,2022-04-01", "3,B,7,5,2022-04-01", "4,C,1,-1,2022-04-01"]
    feed.deliver("orders", 1, "order_id,invoice,customer_id,price,ordered_on", *orders)
    loaded(feed.run())
    assert feed.rows("SELECT rule, row_key FROM etl.findings ORDER BY 1, 2") == [
        ("customer_known", "3"),
        ("invoice_unique", "1"),
        ("invoice_unique", "2"),
        ("price_in_range", "4"),
        ("totals_match", "2"),
    ]
    assert feed.metrics("raw/orders", 1, "shop")["days_behind"] == 3
