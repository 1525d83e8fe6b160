"""From bytes to records: launchers' tags, torn and wrapped lines, times, tracebacks and signs of progress."""
