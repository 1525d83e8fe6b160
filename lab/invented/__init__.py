"""Small incidents in words that no catalogue can know: only order, majorities and plain English tell the fault."""

import lab.simulated  # noqa: F401  # it puts the samples' simulator on the path
