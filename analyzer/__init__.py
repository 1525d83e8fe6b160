"""Tables to a Diagnosis. The names exported here are stallscope's whole public Python API."""

from stallscope.analyzer.result import Diagnosis
from stallscope.analyzer.runs.ingest import diagnose
from stallscope.analyzer.runs.loaded_run import LoadedRun, load
from stallscope.parsers.errors import InputError

__all__ = ["Diagnosis", "InputError", "LoadedRun", "diagnose", "load"]
