import io

from kms_pipeline.drafting.preview import Preview
from kms_pipeline.spec.project import load_project
from kms_pipeline_tests.storage.shop import D1


def test_a_value_with_a_lone_carriage_return_stays_one_value(tmp_path):
    (tmp_path / "topics").mkdir()
    (tmp_path / "topics" / "t.yaml").write_text(
        "{topic: t, start: 2022-04-01, tables: {a: {file: a.csv, columns: {x: text, y: text}}}}"
    )
    content = 'x,y\n"a\rb",\n'
    (tmp_path / "a.csv").write_bytes(content.encode())
    out = io.StringIO()
    Preview(tmp_path / "a.csv", load_project(tmp_path).table("t/a"), D1).write_csv(out, io.StringIO())
    assert out.getvalue() == content
