"""For the tests that write small files into their working folder."""

import json
import shutil
from pathlib import Path


def work_among_cases(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "cases", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def inspecting(hgrec):
    return lambda line, *more: json.loads(hgrec(f"inspect --json {line}", *more).out)


def written(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return name
