"""Regular expressions for how lines begin. They run in polars (no backtracking, no look-around) and in `re`."""

CTIME = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) [A-Z][a-z]{2} +[0-9]{1,2} [0-9]{2}:[0-9]{2}:[0-9]{2} [0-9]{4}"
OF_DATE = r"[A-Z][a-z]{2} ([A-Z][a-z]{2} +[0-9]{1,2} [0-9]{2}:[0-9]{2}:[0-9]{2})(?: [A-Z+0-9-]{3,5})? ([0-9]{4})"
DATE = r"[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}"
ANY_TIME = rf"{DATE}|[0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}(?:[.,] *[0-9]+)?"
HOST = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
PCI = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}"

# Open MPI 4 and 5, and horovodrun with Gloo. `--timestamp-output` alone gives a date and no rank.
# SageMaker writes `[1,mpirank:3,algo-1]`.
_JOB_AND_RANK = rf"\[(?:[A-Za-z0-9@_.-]+,)?(?:[0-9]+|mpirank:[0-9]+,{HOST})\](?:\[{HOST}:[0-9]+\])?"
_TAG_TIME = rf"(?:{CTIME}|\[{CTIME}\])"
_STREAM = r"(?:<|&lt;)std(?:out|err|diag)(?:>|&gt;)"
# A web page takes `<stderr>` for markup, so text that was copied from one has only `[1,3]:`.
STREAM_TAG = rf"(?:{_TAG_TIME}(?:{_JOB_AND_RANK}(?:{_STREAM})?|{_STREAM})|{_JOB_AND_RANK}{_STREAM}|\[[0-9]+,[0-9]+\]):"
TAG_END = rf"{_STREAM}:|\[[0-9]+,[0-9]+\]:|:[0-9]{{2}} [0-9]{{4}}\[[0-9]+\]:"  # quicker to search for than a whole tag
TAGGED = rf"^(?:[0-9TZ:.-]+ (?:std(?:out|err) [FP] )?|[> ]*|[^ ]+ +\| ){STREAM_TAG}"
MPICH_TAG = r"\[[0-9]+\] "
SRUN_LABEL = r"(?:P[0-9] )? *[0-9]{1,6}:(?: |$)"
# A domain is in lower case, unlike the class in `sqlite3.OperationalError: `.
HOST_LABEL = (
    r"(?:[A-Za-z][A-Za-z0-9_-]*[0-9][A-Za-z0-9_-]*(?:\.[a-z0-9_-]+)*|[a-z][a-z0-9_.-]*[0-9][a-z0-9_.-]*|"
    r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}):(?: |$)"
)
STEP_COLUMNS = r"[^\t]+\t[^\t]+\t"  # `gh run view --log` puts the job and the step before the time
CI_TIME = r"\[?[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]+Z\]? (?:[0-9a-f]{2}[OE][ +]|std(?:out|err) [FP] )?|[0-9:]{8}  "
CONTAINER = r"\[pod/[^\] ]+\] |[A-Za-z][A-Za-z0-9_.-]*[-_][0-9]{1,4} +\| "  # kubectl's and compose's
RANK_TAG, LOCAL_RANK_TAG = r"\[rank ?([0-9]{1,7})\]", r"\[default([0-9]{1,4})\]"
TORCH_TAG = r"(?:\[default[0-9]+\]:)?\[rank[0-9]+\]:|\[default[0-9]+\]:"
# A script's logger can put the rank after its time and level.
LOGGED_RANK = (
    r"^(?:[\[(]?[0-9][0-9/:.,T -]{6,30}[\])]?[ |-]*)?(?:\[?[A-Z]{4,8}\]?[ :|-]+)?(?:[\w.]+ - )?"
    r"\[(?:rank|Rank|RANK)[ :=]?([0-9]{1,7})\]:? "
)
# `ts`, or stderr sent through a logger, puts a time and perhaps a level before each line of a traceback.
_LOGGED_TIME = (
    rf" ?\[?{DATE}[ T][0-9:]{{8}}(?:[.,][0-9]+)?\]?(?: [-|])?(?: \[?(?:INFO|WARNING|ERROR)\]?:?(?: [-|])?)? "
    r"(?:\[rank[0-9]+\]:? )?"
)
LINE_TIME = rf"(?:{_LOGGED_TIME}|ERROR [0-9]{{2}}-[0-9]{{2}} [0-9:]{{8}} \[?[\w./]+:[0-9]+\] )"  # the second is vLLM's
QUOTE_MARKS = r" ?(?:> ?)+"

NCCL_PROCESS = rf"{HOST}:[0-9]+:[0-9]+ \[[0-9]+\] "
# Horovod 0.16.0+ pads the microseconds with spaces, and HOROVOD_LOG_HIDE_TIME drops the time.
HOROVOD_PREFIX = rf"\[(?:{DATE} [0-9:]{{8}}\. *[0-9]+: )?[TDIWEF] [^ \]]+\.(?:cc|h):[0-9]+\] "
STALL_HEADER = "One or more tensors were submitted"
STALL_TITLE = r"(?:Missing|Stalled) ranks:"
HOROVOD_TENSOR = r"[^ \]]*[Hh]orovod|(?:grouped_)?(?:allreduce|allgather|broadcast|alltoall|reducescatter|barrier)[._]"
STALL_ROW = r" *[0-9]+!?: \["
TRACEBACK = r"Traceback \(most recent call last\)"
FRAME = r' +File "[^"]+", line [0-9]+'
CODE_LINE = r"^ {4,5}[^ ]"  # below its frame
# A frame's file that is not the user's. py-spy shortens a path to its package.
LIBRARY_FILE = (
    r"-packages[/\\]|lib/python|(?i:conda\w*|python\w*|envs\\[^\\]+)\\[Ll]ib\\|^<|torchinductor_|__autograph_generated|\.triton/|^/tmp/tmp[^/]*\.py|/bin/[\w-]+$|"
    r"(?:^|/)(?:torch|horovod|tensorflow|accelerate|deepspeed|multiprocessing|concurrent)/|"
    r"^(?:threading|queue|selectors|subprocess|socket|ssl|shutil|pathlib|contextlib|runpy|gzip|tarfile|functools)\.py|"
    r"^(?:asyncio|http|urllib3?|logging|importlib|requests|httpx|httpcore|botocore|fsspec|filelock|tqdm|numpy|keras|jax|"
    r"transformers|trl|peft|diffusers|huggingface_hub|safetensors|(?:pytorch_)?lightning(?:_fabric|_utilities)?|"
    r"torch(?:vision|audio|metrics|data)|mmengine|megatron|vllm|ray|hydra|wandb|click|fire|absl)/"
)
# Decorators stand between the user's line and the function that it calls.
PASS_THROUGH = r"_?(?:wrapper|wrapped|wrapped_fn|inner|decorate_context|decorate_autocast|log_wrapper|fn)"
# Frames in which a rank can wait for others, as `function source`.
# `torch.distributed.debug` (PyTorch 2.13) puts this above each rank's part of a dump. It has the rank and the host.
DEBUG_SERVER_HEADING = r"=== Rank ([0-9]{1,6}): http://([^\s:/]+):[0-9]+/handler/"
IN_COLLECTIVE = (
    r"distributed_c10d\.py|horovod/|mpi_ops\.py|deepspeed/comm/|distributed/fsdp/|_functional_collectives\.py|"
    r"deep_ep/buffer\.py|distributed/_symmetric_memory/|"
    r"^\S*(?:barrier|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|broadcast|wait_for_everyone)\S* |^_?gather"
)
IN_COMPUTATION = r"nn/parallel/distributed\.py|^(?:_engine_run_)?backward |(?:^|\.)synchronize "
EXCEPTION = r" ?(?:[A-Za-z_][A-Za-z0-9_]*\.)*(?:[A-Z][A-Za-z0-9]*)?(?:Error|Exception|Interrupt)(?::|\s*$| \(see above)"
ESCAPES = r"\x1b(?:\[[0-9;?]*[A-Za-z]|[\]_][^\x07\x1b]*\x07)|\x00+|\ufeff"
HARD_SPACE = "\u00a0"  # web pages keep indentation with it

# Counters that training loops print: `step 12`, `Epoch: 1 [10/20]`, `Iter #3`, tqdm and Keras bars.
STEP_NAME = r"steps?|iter(?:ation)?s?|batch|updates?"
PROGRESS = (
    rf"(?i:(?:{STEP_NAME}|epoch)(?:_num|_idx|\(train\))?)[\t |:=#\[(\"']{{1,16}}[0-9]"
    r"|[0-9]/[0-9]+ (?:\[[0-9=>.]|- [0-9]|━)|[0-9]%\|[^|]*\| *[0-9]+/[0-9]"
    r"|[0-9]/ {0,9}[0-9]{1,12}(?:\]| \()|[0-9] / {1,9}[0-9]{1,12}\]"
    r"|^ *[0-9]+[ |:]+loss"
)
# Rows of nvidia-smi's forms, which are all of one length and never run on.
TABLE_ROW = (
    r"^ *[0-9][0-9.%/:-]*(?:[ ,]+[0-9.%/:-]+){2,} *$|^[^, ][^,]{0,24}(?:, [0-9\[][^,]{0,24}){2,}$|^ {4}.*  : |"
    r"^\s*<[a-z/]|^\s*GPU[0-9]+\s|^[|+#]|\[(?:MiB|%|W)\]\"?(?:$|[,;\t])|^\"[^\"]*\"[,;]\""
)

RECORD_START = "^(?:{})".format(
    "|".join(
        [
            NCCL_PROCESS,
            HOROVOD_PREFIX,
            rf"\[?(?:{DATE}|{CTIME})",
            r"\[ *[0-9]+\.[0-9]+\]",
            r"(?i:step|epoch|iter(?:ation)?)[ :=]+[0-9]",
            STALL_ROW,
            STALL_TITLE,
            TRACEBACK,
            FRAME,
            EXCEPTION,
            r"Stalled ops:|WARNING:|INFO:|ERROR:|NVRM:|srun:|slurmstepd|NCCL version|Killed|Terminated",
            r" *(?:Process (?:name:|[0-9]+ exit)|Exit code:)",
            r"[|+#]|-{5}|={5}|=   |```",
        ]
    )
)
