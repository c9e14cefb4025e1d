"""Bring a kernel's name, which each tool spells differently, into a common form."""

import re

_BRACKET_OR_SPACE = re.compile(r"operator\(\)|[<>( ]")  # the brackets of `operator()` are part of a name
_RETURN_TYPE = re.compile(r"void|(\w+ )?[\w:]+ ?\*?")
_INNERMOST_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")
_NCCL_KERNEL = re.compile(r"nccl\w*Kernel")
_NCCL_OPERATION = re.compile("SendRecv|AllReduce|AllGather|ReduceScatter|AlltoAll|Broadcast|Reduce|Gather|Scatter")
_GENERIC_NAME = re.compile(
    r"_*([Kk]ernel\d*|(device|static|global|generic)_kernel|kernel_agent)"  # CUTLASS, Thrust, CUB and others
    r"|(cuda|hip)_parallel_launch_\w+"  # Kokkos
    r"|launch_global"  # AMReX
    r"|forallp?_cuda_kernel|CudaKernelLauncher\w*"  # RAJA
    r"|CuKernel\dD"  # MFEM
    r"|((vectorized|unrolled)_)?elementwise_kernel"  # PyTorch
)


def function_name(signature: str) -> str:
    """Strip the return type and parameters: `void grid::fill<float>(T1 *, int)` gives `grid::fill<float>`."""
    text = signature.replace("(anonymous namespace)", "<unnamed>").strip()
    may_have_return_type = "(" in text or text.startswith("void ")
    template_depth = 0
    name_start = 0
    for match in _BRACKET_OR_SPACE.finditer(text):
        sign = match[0]
        if sign == "<":
            template_depth += 1
        elif template_depth > 0:
            if sign == ">":
                template_depth -= 1
        elif sign == "(" and match.start() > name_start:
            return text[name_start : match.start()]
        elif sign == " " and may_have_return_type and _RETURN_TYPE.fullmatch(text[: match.start()]):
            name_start = match.end()
    return text[name_start:]


def short_name(signature: str) -> str:
    """Strip the namespaces and template arguments too, which leaves `fill`.

    That is the name that nsys lists, and that ncu's filters match.
    """
    name = function_name(signature)
    while _INNERMOST_TEMPLATE_ARGUMENTS.search(name):
        name = _INNERMOST_TEMPLATE_ARGUMENTS.sub("", name)
    return name.rpartition("::")[2] or signature


def is_generic(name: str) -> bool:
    """Whether a short name is that of a library's launcher, whose template arguments say what the kernel does."""
    return bool(_GENERIC_NAME.fullmatch(name))


def shown_name(signature: str) -> str:
    """Return the name under which a kernel is reported: its short name, unless that is only a library's launcher."""
    name = short_name(signature)
    return function_name(signature) if is_generic(name) else name


def is_nccl_kernel(name: str) -> bool:
    """Whether a short name is that of one of NCCL's kernels."""
    return bool(_NCCL_KERNEL.match(name))


def nccl_operation(kernel_name: str) -> str:
    """Return the operation after which a NCCL kernel is named, such as ncclAllReduce. The kernel may run others too."""
    operation = _NCCL_OPERATION.search(kernel_name)
    return f"nccl{operation[0]}" if operation else "ncclKernel"
