import pytest

from raygraph.bounded import bounded_map, thread_map


def test_only_a_few_pieces_are_ahead_and_those_left_are_cancelled():
    submitted, cancelled = [], []
    results = bounded_map(
        range(9),
        2,
        submit=lambda piece: submitted.append(piece) or piece,
        result=str,
        cancel=cancelled.append,
    )
    assert [next(results), next(results)] == ["0", "1"]
    results.close()
    assert (submitted, cancelled) == ([0, 1, 2, 3], [2, 3])


def test_an_error_comes_in_its_turn():
    results = thread_map(lambda piece: 6 // piece, [3, 2, 0, 1], threads=2, ahead=3)
    assert [next(results), next(results)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)
