"""Tables to a Diagnosis. The names exported here are stallscope's whole public Python API."""

from stallscope.analyzer.diagnosis import Diagnosis
from stallscope.analyzer.ingest import diagnose
from stallscope.analyzer.loaded_run import LoadedRun, load
from stallscope.parsers.errors import InputError

__all__ = ["Diagnosis", "InputError", "LoadedRun", "diagnose", "load"]
