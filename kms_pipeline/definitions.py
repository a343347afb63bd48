"""The code location that `kms up` and `dagster dev` load."""

import dagster as dg

from kms_pipeline import build_definitions
from kms_pipeline.defs.home import served_root

# "Materialize" in the UI uses this executor too. It spares each topic a process of its own.
defs = dg.Definitions.merge(build_definitions(served_root()), dg.Definitions(executor=dg.in_process_executor))
