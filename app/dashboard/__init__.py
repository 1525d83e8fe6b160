"""`stallscope serve`: a Dash app over a store of runs."""
