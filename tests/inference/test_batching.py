import threading

import numpy as np
import pytest

from mp3d_jax.inference.batching import bucket, chunks_alike, in_chunks, on_devices


def test_few_buckets_hold_any_crowd():
    assert {bucket(count, 8) for count in range(129)} == {8, 32, 128}


def test_chunks_have_one_size_and_one_kind():
    assert list(chunks_alike("abaab", str, 2)) == [[0, 2], [3, 3], [1, 4]]
    shapes = []
    doubled = in_chunks(lambda x: shapes.append(x.shape) or 2 * x, 4, np.arange(6))
    assert (doubled.tolist(), shapes) == ([0, 2, 4, 6, 8, 10], [(4,), (4,)])


def test_tasks_overlap_come_back_in_order_and_are_read_only_a_little_ahead():
    second_began, tasks = threading.Event(), iter(range(100))

    def work(task):
        if task == 1:
            second_began.set()
        return task, second_began.wait(60)

    results = on_devices(work, tasks)
    assert [next(results), next(results)] == [(0, True), (1, True)]
    assert next(tasks) < 6


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(on_devices(lambda task: 1 / task, [1, 0, 2]))
