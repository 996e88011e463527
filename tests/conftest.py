def pytest_addoption(parser):
    parser.addoption(
        "--whole-table",
        action="store_true",
        help="test each operation on all of its shapes and types, and not on a seeded sample of them",
    )
