"""Errors that end one rank in mid-run, and those that keep every rank from starting, by cause."""

IN_MID_RUN = {
    "gpu-oom": (
        "RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 15.78 GiB total capacity; 14.20 GiB "
        "already allocated; 9.75 MiB free; 14.50 GiB reserved in total by PyTorch)",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 512.00 MiB. GPU 0 has a total capacity of 94.97 "
        "GiB of which 504.88 MiB is free.",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "tensorflow.python.framework.errors_impl.ResourceExhaustedError: OOM when allocating tensor with shape[4096] "
        "and type float on /job:localhost/replica:0/task:0/device:GPU:0 by allocator GPU_0_bfc",
        "mxnet.base.MXNetError: [11:18:15] src/storage/pooled_storage_manager.h:157: cudaMalloc failed: out of memory",
        "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9126 bytes.",
    ),
    "host-oom": (
        "MemoryError",
        "RuntimeError: [enforce fail at alloc_cpu.cpp:83] DefaultCPUAllocator: can't allocate memory: you tried to "
        "allocate 81920000000 bytes. Error code 12 (Cannot allocate memory)",
        "OSError: [Errno 12] Cannot allocate memory",
    ),
    "gpu-fault": (
        "RuntimeError: CUDA error: uncorrectable ECC error encountered",
        "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution",
    ),
    "shared-memory": (
        "RuntimeError: DataLoader worker (pid 8812) is killed by signal: Bus error. It is possible that dataloader's "
        "workers are out of shared memory. Please try to raise your shared memory limit.",
        "RuntimeError: unable to write to file </torch_1812_2209_4>: No space left on device (28)",
    ),
    "storage": (
        "OSError: [Errno 28] No space left on device: '/scratch/ckpt/step.pt'",
        "OSError: [Errno 122] Disk quota exceeded",
        "OSError: [Errno 116] Stale file handle: '/data/shard-0041.tar'",
        "BrokenPipeError: [Errno 108] Cannot send after transport endpoint shutdown: '/lustre/shard-0041.tar'",
    ),
    "rank-crash": (
        "KeyError: 'attention_mask'",
        "AssertionError",
        "ValueError: Expected input batch_size (31) to match target batch_size (32).",
        "PIL.UnidentifiedImageError: cannot identify image file '/data/n0144/771.jpg'",
        "RuntimeError: CUDA error: device-side assert triggered",
        "FloatingPointError: the loss is not finite",
        "trainer.checks.LossSpike: 41.2 after 2.3",
    ),
}
# A WARN of NCCL's, and the result that the framework then raises.
AT_START = {
    "gpu-binding": (("Duplicate GPU detected : rank {rank} and rank 0 both on CUDA device 1b000", "invalid usage"),),
    "network-config": (
        ("Bootstrap : no socket interface found", "internal error"),
        ("Net : Connect to 172.17.0.1<47113> failed : Connection refused", "unhandled system error"),
        ("socketStartConnect: Connect to 192.168.122.1<40231> failed : No route to host", "unhandled system error"),
        ("socketStartConnect: exceeded retries (20000)", "remote process exited or there was a network error"),
        ("Call to ibv_reg_mr failed with error Cannot allocate memory", "unhandled system error"),
        ("Call to ibv_create_qp failed", "unhandled system error"),
        ("Call to ibv_modify_qp failed with error Network is unreachable", "unhandled system error"),
        ("Error: network IB not found.", "invalid usage"),
        ("Failed to initialize any NET plugin", "invalid usage"),
    ),
    "shared-memory": (
        (
            "Error while creating shared memory segment nccl-shm-recv-91c2-0-1-2 (size 9637888)",
            "unhandled system error",
        ),
        ("Error: failed to extend /dev/shm/nccl-Zk2a9Q to 9637892 bytes", "unhandled system error"),
    ),
    "version-mismatch": (
        ("Mismatched NCCL version detected : rank 0 version 22304 rank 9 version 22105", "invalid usage"),
        ("Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'", "unhandled cuda error"),
        ("Cuda failure 'no kernel image is available for execution on the device'", "unhandled cuda error"),
    ),
}
XIDS = (
    "79, pid={pid}, name=python, GPU has fallen off the bus.",
    "79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.",
    "48, pid={pid}, name=python, An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer",
    "74, pid={pid}, name=python, NVLink: fatal error detected on link 3",
    "95, pid={pid}, name=python, Uncontained: FBHUB. RST: Yes, D-RST: No",
    "119, Timeout after 6s of waiting for RPC response from GPU0 GSP!",
)
