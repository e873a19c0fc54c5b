"""Numba's compiler, made to optimise a kernel once.

Left alone, Numba optimises every function together with all that it calls, and emits machine code
for each. Kernels are nested five deep and only their entry points ever run, so most of that is
wasted. These classes reach into Numba's internals, which is why its version is pinned.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Whole(JITCodeLibrary):
    """An entry point with everything that it calls."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        # Numba leaves off the vectoriser for straight-line code, which small matrices unroll into.
        passes, builder = self._codegen._module_pass_manager(slp_vectorize=True)
        passes.run(self._final_module, builder)


class _Part(_Whole):
    """A function that stays LLVM's intermediate code until an entry point links it in."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        return self

    def set_env(self, name: str, environment: Any) -> None:
        """Stands in for the code generator's method, which needs machine code."""


class _Apart(_Part):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)


class _Into(Compiler):
    library: type[_Whole]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class EntryCompiler(_Into):
    """For a function that is called from Python or through its address."""

    library = _Whole


class PartCompiler(_Into):
    """For a function that only an `EntryCompiler`'s functions call."""

    library = _Part


class ApartCompiler(_Into):
    """A `PartCompiler` whose function is never inlined."""

    library = _Apart
