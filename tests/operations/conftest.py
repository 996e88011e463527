from sampling import select
from seed import sample
from table import TABLE


def pytest_configure(config):
    config.addinivalue_line("markers", "cases: takes each `case` of the table of operations")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("cases"):
        dtypes, where, every, share = marker.args
        whole = every or metafunc.config.getoption("--whole-table")
        rows = TABLE if every or not share else sample(TABLE, metafunc.config, share)
        metafunc.parametrize("case", list(select(dtypes, where, whole, rows)), ids=repr)
