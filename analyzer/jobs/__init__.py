"""Which files make one job. The command line, the Python API and the dashboard all ask here."""
