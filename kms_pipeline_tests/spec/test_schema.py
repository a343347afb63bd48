from kms_pipeline.spec.project import Settings
from kms_pipeline.spec.schema import settings_schema, topic_schema
from kms_pipeline.spec.table import Table


def test_every_option_is_offered_under_the_name_that_users_write():
    schema = topic_schema()
    assert schema["required"] == ["topic", "start"]
    assert schema["$defs"]["Table"]["properties"].keys() == Table.model_fields.keys()
    assert schema["$defs"]["Table"]["additionalProperties"] is False
    assert "from" in schema["$defs"]["Column"]["anyOf"][0]["properties"]
    assert settings_schema()["properties"].keys() == Settings.model_fields.keys()


def test_short_forms_and_unquoted_scalars_are_allowed():
    definitions = topic_schema()["$defs"]
    mapping, type_alone = definitions["Column"]["anyOf"]
    assert "timestamptz" in type_alone["examples"]
    assert "number" in mapping["properties"]["default"]["anyOf"][0]["type"]
    many, one = definitions["Table"]["properties"]["key"]["anyOf"]
    assert many["items"] == one
