"""The rules, in order of precedence: the first to claim a root cause gives the verdict.

Errors that explain themselves come before the stall that they cause, and a stall before whatever ended it.
"""

from collections.abc import Callable, Iterator

from stallscope.analyzer.claims import Claim
from stallscope.analyzer.job import Job
from stallscope.analyzer.rules import (
    absent_rank,
    background,
    call_mismatch,
    cleared_stall,
    crash,
    divergence,
    early_exit,
    exit_code,
    failed_allocation,
    frozen_rank,
    gpu_activity,
    host_fault,
    host_limits,
    known_error,
    nccl_calls,
    nccl_init,
    no_fault,
    odd_setup,
    odd_stack,
    process_state,
    ras_report,
    reinit,
    shared_peer,
    silent_exit,
    slow_rank,
    stopped,
)

RULES: tuple[Callable[[Job], Iterator[Claim]], ...] = (
    host_fault.tied_to_the_job,
    known_error.faults,
    crash.find,
    reinit.find,
    early_exit.announced,
    early_exit.not_among_the_failures,
    failed_allocation.find,
    call_mismatch.find,
    divergence.find,
    host_fault.severe,
    absent_rank.find,
    frozen_rank.find,
    odd_stack.find,
    stopped.one_rank_killed,
    silent_exit.find,
    shared_peer.find,
    odd_setup.behind_an_error,
    known_error.suspects,
    early_exit.unannounced,
    nccl_calls.find,
    nccl_init.find,
    process_state.find,
    ras_report.find,
    call_mismatch.in_the_first_collective,
    stopped.from_outside,
    exit_code.find,
    cleared_stall.find,
    odd_setup.behind_slowness,
    slow_rank.find,
    gpu_activity.find,
    host_fault.remaining,
    host_limits.find,
    no_fault.find,
    background.find,
)
