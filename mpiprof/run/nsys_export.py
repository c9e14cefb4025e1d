"""How a .nsys-rep is exported: by each rank on its node, or later by the merge."""

_TABLES = (
    "StringIds,ThreadNames,MPI_.*,NVTX_EVENTS,OSRT_API,COMPOSITE_EVENTS,SAMPLING_CALLCHAINS,ANALYSIS_DETAILS,"
    "CUPTI_ACTIVITY_KIND_.*,TARGET_INFO_.*,META_DATA_.*,GPU_METRICS,CUDA_GPU_MEMORY_USAGE_EVENTS,CUDA_UM_.*,"
    "OSRT_CALLCHAINS,SCHED_EVENTS,DIAGNOSTIC_EVENT,CUDA_GRAPH_NODE_EVENTS"
)


def export_options(help_text: str) -> tuple[tuple[str, ...], str]:
    """Return the arguments for the `nsys export` whose --help this is, and the suffix of the export's name."""
    has_parquet = "parquetdir" in help_text
    options = ["--type=parquetdir" if has_parquet else "--type=sqlite", "--quiet=true"]
    if "--tables" in help_text:
        options.append(f"--tables={_TABLES}")
    if "--include-json" in help_text:
        options.append("--include-json=true")  # or NCCL's communicators and sizes are dropped
    return tuple(options), "_pqtdir" if has_parquet else ".sqlite"
