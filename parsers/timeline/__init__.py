"""HOROVOD_TIMELINE files: events from bytes, then spans and ready ticks from events."""
