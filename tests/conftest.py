import gc
from collections import Counter

import pytest
from seed import SEED

#: The slowest files, longest first. They start first, so that the workers finish together.
LONG_FILES = [
    "test_oclgrind.py",
    "test_example_notebooks.py",
    "test_packaging.py",
    "test_fuzzing.py",
    "test_table_values.py",
    "test_network_examples.py",
    "test_against_pytorch.py",
    "test_ranks.py",
    "test_jobs.py",
    "test_training_examples.py",
    "test_setups.py",
    "test_language_model.py",
    "test_docs.py",
    "test_faults.py",
    "test_complex.py",
    "test_table_kinds.py",
    "test_devices.py",
    "test_large_gpus.py",
    "test_linalg.py",
    "test_table_derivatives.py",
    "test_quantization.py",
    "test_optimizers.py",
    "test_numerics.py",
    "test_small_types.py",
    "test_drivers.py",
    "test_fft.py",
    "test_derivative_examples.py",
    "test_random_programs.py",
    "test_generation.py",
    "test_layer_transforms.py",
    "test_nesting.py",
    "test_long_tapes.py",
    "test_varying_sizes.py",
]


def pytest_addoption(parser):
    parser.addoption("--programs", type=int, default=6, help="how many random programs to test")
    parser.addoption("--fused-programs", type=int, default=3, help="how many of those to compile with fusion")
    parser.addoption("--share", type=int, default=4, help="test one part in so many of each long table")
    parser.addoption(
        "--whole-table",
        action="store_true",
        help="test each operation on all of its shapes and types, and not on a seeded sample of them",
    )


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"to draw the same samples again: MUSHIN_TEST_SEED={SEED}")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and test items last for the whole run, so the collector need not walk them again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """After the long files come those with many tests, so that the last ones are short."""
    rank, counts = {name: at for at, name in enumerate(LONG_FILES)}, Counter(item.path for item in items)
    items.sort(key=lambda item: (rank.get(item.path.name, len(rank)), -counts[item.path], item.path))
