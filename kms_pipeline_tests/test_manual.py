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


def commands(command, path="kms"):
    if not hasattr(command, "commands"):
        return [(path, command)]
    return [found for name, child in command.commands.items() for found in commands(child, f"{path} {name}")]


def options(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Options):
        for name, field in annotation.model_fields.items():
            yield field.alias or name
            yield from options(field.annotation)
    for inner in typing.get_args(annotation):
        yield from options(inner)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize(("path", "command"), commands(typer.main.get_command(app)))
def test_each_command_is_documented_with_its_flags(path, command):
    rows = [
        line
        for line in PAGES["reference/commands.md"].splitlines()
        if re.search(rf"`{path}\b", line) or line.startswith("| `--")
    ]
    text = "\n".join(row for row in rows if path == "kms run" or not row.startswith("| `--"))
    assert f"`{path}" in text
    flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")} - {
        "--project"
    }
    assert [flag for flag in flags if ("JSON" if flag == "--json" else flag) not in text] == []


def test_each_option_and_variable_is_documented():
    reference = "".join(text for page, text in PAGES.items() if page.startswith(("reference/", "how-to/hub")))
    code = " ".join(re.findall(r"`([^`\n]+)`", reference))
    assert {*options(Settings), *options(Topic)} - set(re.findall(r"\w+", code)) == set()
    source = "".join(path.read_text() for path in (CHECKOUT / "kms_pipeline").rglob("*.py"))
    assert (
        set(re.findall(r"\bKMS_[A-Z_]+", source)) - set(re.findall(r"KMS_\w+", "".join(PAGES.values())))
        == set()
    )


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
