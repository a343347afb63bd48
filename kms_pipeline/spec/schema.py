"""The JSON Schemas of a topic file and of kms.yaml, for completion in editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from kms_pipeline.spec.options import Options
from kms_pipeline.spec.project import Settings
from kms_pipeline.spec.quality import Anomalies
from kms_pipeline.spec.topic import Topic

_VARIABLE = {"type": "string", "pattern": r"\$\{"}


class _AsWritten(GenerateJsonSchema):
    """Allows more than the models do, because an editor sees typed scalars, short forms and variables."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return {"type": ["string", "number", "boolean"]}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return {"anyOf": [super().bool_schema(schema), _VARIABLE]}

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return {"anyOf": [super().int_schema(schema), _VARIABLE]}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return {"anyOf": [super().float_schema(schema), _VARIABLE]}

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return {"anyOf": [super().literal_schema(schema), _VARIABLE]}

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        many = super().tuple_schema(schema)
        return many if "$ref" in many["items"] else {"anyOf": [many, many["items"]]}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        mapping, model = super().model_schema(schema), schema["cls"]
        if not issubclass(model, Options) or not model.shorthand:
            return mapping
        short = [model.shorthand, *(["sensitivity"] if model is Anomalies else [])]
        return {"anyOf": [mapping, *(mapping["properties"][option] for option in short)]}


def topic_schema() -> dict[str, Any]:
    return _schema(Topic)


def settings_schema() -> dict[str, Any]:
    return _schema(Settings)


def _schema(model: type[Options]) -> dict[str, Any]:
    return {"$schema": _AsWritten.schema_dialect, **model.model_json_schema(schema_generator=_AsWritten)}
