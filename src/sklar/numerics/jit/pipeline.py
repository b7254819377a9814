"""numba's compiler pipeline, without the passes whose results formulas and inlined functions never use."""

from typing import Any, override

from numba.core import codegen, compiler


class _LoopLibrary(codegen.JITCodeLibrary):
    """Runs LLVM's optimiser once. numba runs it three times, to remove reference counts that a formula lacks."""

    optimization_level, vectorizes_loops = 2, True

    @override
    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = str(self.codegen.target_data)

    @override
    def _optimize_final_module(self) -> None:
        passes, builder = self.codegen._module_pass_manager(
            opt=self.optimization_level, loop_vectorize=self.vectorizes_loops
        )
        passes.run(self._final_module, builder)


class _InlinedLibrary(_LoopLibrary):
    """Generates no machine code, since each caller links its own copy of the LLVM module."""

    optimization_level, vectorizes_loops = 1, False

    @override
    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # stores that copy
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()


class LoopCompiler(compiler.Compiler):
    """The `pipeline_class` of a loop that applies a formula."""

    library_class = _LoopLibrary

    @override
    def compile_extra(self, func: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


class InlinedCompiler(LoopCompiler):
    """The `pipeline_class` of a function that only compiled code calls."""

    library_class = _InlinedLibrary
