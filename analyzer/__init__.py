"""Tables to a Diagnosis. The names exported here are stallscope's whole public Python API."""

from stallscope.analyzer.api import LoadedRun, diagnose, load
from stallscope.analyzer.result import Diagnosis
from stallscope.parsers.errors import InputError

__all__ = ["Diagnosis", "InputError", "LoadedRun", "diagnose", "load"]
