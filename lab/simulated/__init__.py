"""Logs of jobs on GPUs, written from the programs' message templates and not from the catalogue."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "sample_logs/tools"))  # the samples' own simulator
