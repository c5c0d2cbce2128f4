from raygraph.kernels.jit import kernel


def test_a_kernel_runs_where_it_cannot_be_cached():
    # numba finds no cache folder for a function without a file, as for a read-only install.
    scope = {}
    exec(compile("def double(value): return 2 * value", "/nowhere/kernel.py", "exec"), scope)
    assert kernel(scope["double"])(21) == 42
