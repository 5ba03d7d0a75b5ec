from helpers import assert_equal, make_random_task

import fewshot_unsup as fu


def test_split_and_join_are_inverses():
    task = make_random_task(tasks=5)
    batches = task.split(2)
    assert [len(part.query_x) for part in batches] == [2, 2, 1]
    assert_equal(fu.Task.join(batches), task)


def test_to_moves_all_four_tensors():
    assert [part.device.type for part in make_random_task().to("meta")] == ["meta"] * 4


def test_repr_shows_tensor_shapes():
    assert repr(make_random_task(shape=(4,))) == (
        "Task(support_x=(2, 6, 4), support_y=(2, 6), query_x=(2, 6, 4), query_y=(2, 6))"
    )
