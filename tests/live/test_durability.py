"""Small runs of benchmarks/durability.py."""

from benchmarks import durability


def test_killed_writers_lose_nothing_acknowledged(tmp_path):
    found = durability.kill_appends(tmp_path, 12)
    assert found["acknowledged"] >= 12
    assert found["lost"] == 0


def test_killed_imports_store_all_or_nothing(tmp_path):
    assert durability.kill_imports(tmp_path, 6, rows=1500)["partial"] == 0


def test_eight_writers_draw_without_a_gap(tmp_path):
    found = durability.race_writers(tmp_path, writers=8, each=6)
    assert set(found.pop("audits meanwhile")) <= {"pass"}
    assert found == {"failed writers": 0, "gapless": True, "draw": "passed", "verdict": "pass"}
