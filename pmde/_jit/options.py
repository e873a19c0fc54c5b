"""What Numba is told about each kind of function."""

from pmde._jit import mode

# Division by zero gives inf, as in NumPy: an exception would abort a sampler.
COMMON = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
ENTRY = COMMON | {"nogil": True}
PART = COMMON | {"no_cpython_wrapper": True}
APART = dict(PART)

if mode.CUSTOM:
    from pmde._jit import compiler

    ENTRY["pipeline_class"] = compiler.EntryCompiler
    PART["pipeline_class"] = compiler.PartCompiler
    APART["pipeline_class"] = compiler.ApartCompiler
