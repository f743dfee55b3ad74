import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import pcstudio as pcs
from pcstudio.kernels import cpu, stage_cpu

SHAPES = np.random.default_rng(0).normal(size=(6, 512, 3))


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def encode(shapes):
    return pcs.npnet.ShapeEncoder(points=512, device="cpu").transform(np.asarray(shapes))


@pytest.mark.parametrize("count", [1, 2])
def test_threads_follow_torch(threads, count):
    threads(count)
    seen, together = set(), threading.Barrier(count, timeout=30)

    def task(first, last):
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            together.wait()

    cpu.run(task, 64, 1 << 30)
    assert len(seen) == torch.get_num_threads() == count


@pytest.mark.parametrize("forked", [False, True])
def test_an_interrupt_stops_the_remaining_tasks(threads, monkeypatch, forked):
    threads(2)
    monkeypatch.setattr(cpu.os, "getpid", lambda: -1 if forked else cpu._FIRST_PROCESS)
    started = []

    def task(first, last):
        started.append(first)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cpu.run(task, 64, 1 << 30)
    assert 1 <= len(started) <= 2


def test_the_bits_do_not_depend_on_threads_or_callers(threads):
    threads(1)
    alone = encode(SHAPES)
    threads(3)
    with ThreadPoolExecutor(3) as pool:
        assert all((result == alone).all() for result in pool.map(encode, [SHAPES] * 3))


@pytest.mark.skipif("fork" not in torch.multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*(fork|worker).*")
def test_a_forked_loader_worker_can_encode(threads):
    threads(2)
    expected = encode(SHAPES)
    loader = torch.utils.data.DataLoader(
        SHAPES, batch_size=3, num_workers=1, collate_fn=encode, multiprocessing_context="fork", timeout=60
    )
    assert (np.concatenate(list(loader)) == expected).all()


def test_kernels_are_kept_on_disk():
    encode(SHAPES[:1])
    assert stage_cpu.pool.stats.cache_path
    assert len(stage_cpu.pool.signatures) == 1
    assert stage_cpu.pool._cache.load_overload(stage_cpu.pool.signatures[0], stage_cpu.pool.targetctx)
