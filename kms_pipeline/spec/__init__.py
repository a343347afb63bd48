"""The project's YAML as frozen, validated models, with relation names and the workflow graph."""
