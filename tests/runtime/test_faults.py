"""Memory, Ctrl-C, threads, forks and limits: a right answer or an error, and work goes on."""

import copy
import itertools
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import nn, optim
from mushin_py._backend.opencl import session as sessions
from mushin_py._graph.node import PADDING, pending_nodes
from mushin_py._graph.primitive import MAXIMUM_DEPTH
from mushin_py._tensor import value_of

linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limits, signals and fork")


@pytest.mark.parametrize("compile", [lambda function: function, mu.jit])
def test_a_tensor_too_large_for_the_device_is_a_memory_error(compile):
    x = mu.Constant([1.0])
    with pytest.raises(MemoryError, match="4,398,046,511,104 bytes"):
        compile(lambda x: x.broadcast_to(2**20, 2**20) * 2)(x).numpy()
    assert (x * 2).item() == 2


@linux
def test_an_allocation_that_the_system_refuses_is_a_memory_error(processes):
    if mu.device().kind != "cpu":
        pytest.skip("the limit is on the host's memory")
    code = """
        import resource
        grow = lambda size: mu.Constant([1.0]).broadcast_to(size) * 2
        given, large = mu.Constant(np.zeros(2**25, np.float32)), mu.jit(grow)
        large(2**25), doubled(1), mu.Constant(np.zeros(2**25, np.float32))[:1].item()
        mu._backend.opencl.session.current().queue.finish()
        mu._backend.opencl.session.current().pool.free_held()
        pages = int(open("/proc/self/statm").read().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**26, -1))
        for work in (lambda: large(2**25), lambda: given[:1].item()):
            try:
                work()
            except MemoryError as error:
                print(error)
        print(doubled(21))
    """
    *refusals, answer = processes.run(code)[0].splitlines()
    assert [f"could not allocate {2**27 + PADDING:,} bytes" in line for line in refusals] == [True, True]
    assert answer == "42.0"


@linux
def test_ctrl_c_never_leaves_half_a_step(processes):
    code = """
        import random, signal
        weights = [mu.Variable([0.0]) for _ in range(3)]
        sgd = mu.optim.SGD(weights, lr=1.0)

        def step():
            sgd.zero_grad()
            (weights[0] + weights[1] + weights[2]).backward()
            sgd.step()

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        for function in (step, mu.jit(step)):
            function()
            for _ in range(150):
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0001, 0.003), 0.5)
                    while True:
                        function()
                except KeyboardInterrupt:
                    signal.setitimer(signal.ITIMER_REAL, 0)
                (before,) = {w.item() for w in weights}
                function()
                assert {w.item() for w in weights} == {before - 1}
    """
    processes.run(code)


def test_a_long_computation_returns_to_python_between_large_kernels(monkeypatch):
    # Python hears Ctrl-C only between its waits for the device.
    session, waits = sessions.current(), []
    throttle = session.throttle
    monkeypatch.setattr(session, "throttle", lambda event: (waits.append(None), throttle(event)))
    x = mu.Constant(np.ones((2048, 1024), np.float32))
    for _ in range(6):
        x = x - x.sum(axis=0)
    x.numpy()
    assert len(waits) >= 6


def test_a_kernel_that_the_driver_skips_is_an_error(monkeypatch):
    session = sessions.current()

    def skipped(*arguments):
        event = session.cl.UserEvent(session.context)
        event.set_status(-1)
        return event

    x = mu.Constant(np.ones(1237)) * 2
    with monkeypatch.context() as patch, pytest.raises(mu.DeviceError, match="failed to run a kernel"):
        patch.setattr(session.cl, "enqueue_nd_range_kernel", skipped)
        x.numpy()
    assert set(x.tolist()) == {2}


def test_eight_threads_compute_at_once():
    product = mu.jit(lambda x, y: x * y)
    shared = mu.Constant([1.0, 2.0]) * 2

    def work(number):
        w, drawn = mu.Variable([float(number)] * 2), []
        for _ in range(25):
            product(w, shared).backward()
            assert (w * shared).tolist() == [2 * number, 4 * number]
            drawn += [tuple(draw(2).tolist()) for draw in (mu.rand, jitted_rand)]
        assert w.grad.tolist() == [50, 100]
        return drawn

    jitted_rand, interval = mu.jit(lambda size: mu.rand(size)), sys.getswitchinterval()
    mu.seed(0)
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            draws = [draw for drawn in pool.map(work, range(8)) for draw in drawn]
    finally:
        sys.setswitchinterval(interval)
    assert len(set(draws)) == 400


@linux
def test_a_forked_child_gets_an_error_and_the_parent_goes_on(processes):
    code = """
        import os, sys

        def in_child(*works):
            sys.stdout.flush()
            if not os.fork():
                for work in works:
                    try:
                        print(work())
                    except mu.DeviceError as error:
                        print("spawn" in str(error))
                sys.exit()
            assert os.wait()[1] == 0

        in_child(lambda: doubled(1))
        double = mu.jit(lambda x: x * 2)
        x = double(mu.ones(100))
        in_child(lambda: doubled(1), x.numpy, lambda: double(x), lambda: mu.use_device(0))
        print(double(x)[0].item(), mu._backend.opencl.cache.own_folder().exists())
    """
    assert processes.run(code)[0].split() == ["2.0", "True", "True", "True", "True", "4.0", "True"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_a_copy_of_a_model_and_its_optimizer_trains_apart_in_the_same_recording(duplicate):
    model, calls = nn.Module(), []
    model.weight = mu.Variable(1.0)
    original = model, optim.SGD(model.parameters(), lr=0.25)

    @mu.jit
    def step(model, sgd):
        calls.append(None)
        sgd.zero_grad()
        model.weight.backward()
        sgd.step()

    step(*original)
    other = duplicate(original)
    step(*other)
    assert (model.weight.item(), other[0].weight.item(), len(calls)) == (0.75, 0.5, 1)


def test_rank_and_element_count_are_limited_on_the_users_line():
    assert mu.Constant(np.ones((1,) * 16)).ndim == 16
    assert mu.zeros(2**24, 2**24).size == 2**48
    for too_much, reason in [
        (lambda: mu.zeros(*[1] * 17), "16 axes"),
        (lambda: mu.zeros(*[1] * 16)[None], "16 axes"),
        (lambda: mu.Constant(np.ones((1,) * 17)), "16 axes"),
        (lambda: mu.zeros(2**24, 2**24 + 1), r"2\*\*48 elements"),
        (lambda: mu.zeros(2**30, 1) + mu.zeros(2**30), r"2\*\*48 elements"),
    ]:
        with pytest.raises(mu.ShapeError, match=reason):
            too_much()


def test_a_loop_that_reads_nothing_leaves_a_bounded_graph():
    x = mu.Constant([0.0])
    for _ in range(3 * MAXIMUM_DEPTH + 10):
        x = x + 1
    assert len(pending_nodes([value_of(x).node])) <= 2 * MAXIMUM_DEPTH + 1
    assert x.item() == 3 * MAXIMUM_DEPTH + 10


def test_the_pool_lets_go_of_sizes_that_are_no_longer_used(processes):
    code = """
        from mushin_py._backend.opencl.session import current
        session, held = current(), []
        for size in np.geomspace(2**20, 2**22, 24):
            (mu.Constant([1.0]).broadcast_to(int(size) // 64 * 64) * 2).numpy()
            held.append(session.pool.managed_bytes)
        print(max(held) >> 20)
    """
    # All 24 sizes together take 210 MiB.
    assert int(processes.run(code)[0]) < 128


def test_losses_that_came_with_a_check_keep_their_values():
    loss = mu.jit(mu.nn.cross_entropy)
    labels = mu.Constant([0])
    losses = [loss(mu.Constant([[0.0, float(logit)]]), labels) for logit in range(5)]
    expected = np.log1p(np.exp(np.arange(5)))
    np.testing.assert_allclose([each.item() for each in losses], expected, rtol=1e-6)
    np.testing.assert_allclose(mu.stack(losses).numpy(), expected, rtol=1e-6)


def test_rows_that_were_gathered_for_one_result_serve_another():
    rows = mu.Constant([[1.0, 2.0], [3.0, 4.0]])[mu.Constant([1, 0])]
    assert rows.sum().item() == 10
    assert (rows + 1).tolist() == [[4, 5], [2, 3]]


@linux
def test_a_forked_worker_that_sends_a_pending_tensor_does_not_stall_its_parent(processes):
    code = """
        import multiprocessing
        doubled(1)
        context = multiprocessing.get_context("fork")
        queue = context.Queue()
        x = mu.Constant([3.0])
        context.Process(target=lambda: (queue.put(x), queue.put(x / 255))).start()
        print(queue.get().item())
        try:
            queue.get()
        except mu.DeviceError as error:
            print("spawn" in str(error))
    """
    assert processes.run(code)[0].split() == ["3.0", "True"]


@linux
def test_no_room_to_compile_is_an_error_and_work_goes_on(processes):
    if "Portable" not in mu.device().driver:
        pytest.skip("only PoCL is known to compile through files")
    code = """
        import resource, shutil
        from unittest import mock
        doubled(1)
        def attempt():
            try:
                print((mu.Constant([1.0]) * 3 - 1).item())
            except mu.DeviceError as error:
                print(str(error).split(": ")[-1][:9])
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, -1))
        attempt()
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_200_000, -1))
        with mock.patch.object(shutil, "disk_usage", lambda _: (2000, 1000, 1000)):
            attempt()
        attempt()
    """
    assert processes.run(code)[0].splitlines() == ["raise the", "make room", "2.0"]


def test_a_damaged_record_of_the_probe_is_made_again(processes):
    processes.run("doubled(1)")
    records = list(processes.cache.glob("probe-*"))
    for path, damage in zip(records, itertools.cycle([b"\xff\xfe\x80", b"16\n"])):
        path.write_bytes(damage)
    assert processes.run("print(doubled(1))")[0] == "2.0\n"
    assert any(path.stat().st_size > 3 for path in records)
