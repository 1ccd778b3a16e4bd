"""Decorators that compile and cache numba kernels, and the intrinsics and threading that kernels use."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

Pointer = Any

# NaN marks "no solution", so the fast-math flags that assume finite numbers stay off.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "nogil": True}
# `_create_cache` and `_skip_extensions` rely on numba's internals, which were checked in this release.
_CHECKED_NUMBA_VERSION = (0, 68)
_SOURCE_PATHS = sorted(Path(__file__).parent.rglob("*.py"))
_SOURCE_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCE_PATHS)).hexdigest()[:12]


def list_cache_files(directory: Path) -> list[Path]:
    """Return numba's cache files, compiled from the current sources, in `directory` and its subdirectories."""
    return sorted(directory.rglob(f"__pycache__/*_{_SOURCE_DIGEST}-*.nb[ic]"))


def _create_cache(function: Callable[..., Any]) -> Any:
    """Return numba's cache of `function`, without the imports that only compilation needs, which take a second."""
    from numba.core.caching import FunctionCache
    from numba.core.runtime.nrt import rtsys

    cache: Any = FunctionCache(function)

    def load_overload(signature: Any, target_context: Any) -> Any:
        # Cached machine code needs only numba's allocator.
        rtsys.initialize(target_context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, target_context)
        return None

    cache.load_overload = load_overload
    return cache


def _skip_extensions() -> None:
    """Replace the hook that imports awkward's and vector's numba types. Kernels take only numbers and numpy arrays."""


def kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile `function` with numba on first use, and cache the machine code on disk.

    numba invalidates a cache entry only when the kernel's own file changes. The entry is keyed by the function's
    name, so a digest of all sources under `reco` in that name also invalidates it when a callee's file changes.

    Args:
        function: The function to compile.
        **options: Overrides of the default options for `numba.njit`.

    Returns:
        The numba dispatcher, typed as `function`.
    """
    function.__qualname__ += "_" + _SOURCE_DIGEST
    is_checked = numba.version_info.short == _CHECKED_NUMBA_VERSION
    dispatcher: Any = numba.njit(cache=not is_checked, **(_OPTIONS | options))(function)
    if is_checked:
        dispatcher._cache = _create_cache(function)
        dispatcher._compilation_chain_init_hook = _skip_extensions
    return cast(Function, dispatcher)


def reduction_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel whose sums may be reassociated, so that LLVM can vectorise them."""
    return kernel(function, fastmath={"contract", "reassoc", "nsz"})


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a scalar function that LLVM inlines into its caller, so that the caller's loop can be vectorised."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


@intrinsic
def _get_pointer(_typing_context: Any, array: Any, start: Any) -> Any:
    """Return the signature and code generator of `get_pointer`, or None unless `array` is C-contiguous."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.gep(data, [arguments[1]], inbounds=True)

    if array.layout != "C":
        return None
    return numba.types.CPointer(array.dtype)(array, numba.intp), generate_code


# get_pointer(array, start), inside a kernel, returns a pointer to the flat index `start` of a contiguous array.
# Indexing an array allows for negative indices, which turns vector loads into gathers; a pointer doesn't.
# The array must outlive the pointer, so take it only from a kernel's arguments.
get_pointer = cast(Callable[[Any, Any], Pointer], _get_pointer)


@intrinsic
def _prefetch_item(_typing_context: Any, pointer: Any, index: Any) -> Any:
    """Return the signature and code generator of `prefetch_item`."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        int32 = ir.IntType(32)
        address = builder.gep(arguments[0], [arguments[1]])
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The flags select a read (0), with the highest temporal locality (3), into the data cache (1).
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), int32(0), int32(3), int32(1)])

    return numba.void(pointer, numba.intp), generate_code


# prefetch_item(pointer, index) starts loading that item's cache line. An index past the end is harmless.
prefetch_item = cast(Callable[[Pointer, int], None], _prefetch_item)


def run_in_threads(function: Callable[[slice], object], *, event_count: int, threads: int) -> None:
    """Call `function` on slices that cover `event_count` events, in at most `threads` threads."""
    if threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    if threads == 1 or event_count < threads:
        function(slice(0, event_count))
        return
    slices = [slice(event_count * index // threads, event_count * (index + 1) // threads) for index in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(function, slices))
