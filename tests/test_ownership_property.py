"""No command changes a file that it did not write.

Random sequences of real commands run in a folder where a person keeps putting files at, beside and
inside the outputs, and editing what the commands wrote. To cover a command, add a line to COMMANDS.
"""

import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from emsl_dist.cli.main import main

N = 60
# Each command, with its output as {}, and the output that it usually has. In this order each finds
# its inputs.
COMMANDS = [
    ("embed images.npy --model pixels -o {}", "features.zarr"),
    ("graph x.npy {} --overwrite", "g.zarr"),
    ("propagate g.zarr labels.csv --method lgc -o {}", "p.csv"),
    ("run x.npy labels.csv --method lgc --restart -o {}", "run.parquet"),
    ("run x.npy labels.csv --method lgc --overwrite -o kept.csv --store {}", "kept.zarr"),
    ("predict g.zarr new.npy -o {}", "new.csv"),
    ("suggest g.zarr labels.csv -n 3 --strategy random -o {}", "ask.csv"),
    ("suggest g.zarr labels.csv -n 3 --strategy random -o {}", "tasks.json"),
    ("review g.zarr labels.csv --doubtful {}", "doubtful.csv"),
    ("audit p.csv -n 10 -o {}", "audit.csv"),
    ("certify p.csv truth.csv --random-sample -o {}", "certified.csv"),
    ("evaluate new.csv truth.csv --none-given --skip-unknown --bootstrap 0 --report {}", "r.html"),
    ("add {} new.npy", "kept.zarr"),
    ("init {} x.npy --update", "job.emsl"),
    ("import {} labels.csv", "job.emsl"),
    ("labels job.emsl -o {}", "current.csv"),
    ("propagate job.emsl --method lgc --restart -o {}", "job.csv"),
    ("audit job.emsl -n 10 -o {}", "job-audit.csv"),
    ("add {} new.npy", "job.emsl"),
    ("export job.emsl -o {}", "model"),
    ("predict model new.npy -o {}", "by-model.csv"),
]
BESIDE = [
    *("", ".run.json", ".audit.json", ".xml", ".1.bak", ".partial", ".checkpoint"),
    *(".temporary-graph", ".lock"),
]
INSIDE = ["notes.csv", "mine/labels.csv", "notes.partial"]
ANSWERS = b"id,label\n3,cat\n4,dog\n"
TABLES = (".csv", ".html", ".json.xml", "tasks.json")


class Person:
    """Makes and edits files, and remembers what each must still hold."""

    def __init__(self, seed):
        self.random, self.files = random.Random(seed), {}

    def keep(self, path):
        self.files[Path(path)] = Path(path).read_bytes()

    def plant(self, output):
        """Put a file at or beside the output, or into any folder that a command has made for it."""
        place = Path(output + self.random.choice(["", self.random.choice(BESIDE)]))
        if place.is_dir() or (not place.exists() and self.random.random() < 0.5):
            folders = sorted(path for path in place.rglob("*") if path.is_dir())
            place = self.random.choice([place, *folders]) / self.random.choice(INSIDE)
        if place.is_file():
            if not place.name.endswith(TABLES) or place in self.files:
                return None
            place.write_bytes(place.read_bytes() + b"\n")
        else:
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(ANSWERS)
        self.keep(place)
        return place

    def take_away(self, path):
        del self.files[path]
        path.unlink()
        for folder in path.parents[:-1]:
            if not any(folder.iterdir()):
                folder.rmdir()

    def lost(self):
        """An audit that is continued is rewritten, and a copy of it is kept."""
        lost = []
        for path, content in self.files.items():
            if not path.is_file() or path.read_bytes() != content:
                copies = [copy.read_bytes() for copy in path.parent.glob(f"{path.name}.*.bak")]
                if content in copies and path.is_file():
                    self.keep(path)
                else:
                    lost.append(str(path))
        return lost


@pytest.fixture(scope="module")
def finished_job(tmp_path_factory):
    """A folder in which every command has run once."""
    folder, generator = tmp_path_factory.mktemp("job"), np.random.default_rng(0)
    truth = np.arange(N) % 2
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        np.save("x.npy", generator.normal(size=(N, 4)) + 3 * truth[:, None])
        np.save("new.npy", generator.normal(size=(4, 4)))
        np.save("images.npy", generator.integers(255, size=(6, 8, 8), dtype=np.uint8))
        table = pd.DataFrame({"id": range(N), "label": np.array(["cat", "dog"])[truth]})
        table.to_csv("truth.csv", index=False)
        table[:10].to_csv("labels.csv", index=False)
        inputs = sorted(path.name for path in folder.iterdir())
        for command, output in COMMANDS:
            assert main(command.format(output).split()) == 0, command
    return folder, inputs


@pytest.fixture
def person(finished_job, tmp_path, monkeypatch, request):
    folder, inputs = finished_job
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "job"))
    person = Person(getattr(request, "param", 0))
    for name in inputs:
        person.keep(name)
    return person


@pytest.mark.parametrize("person", range(3), indirect=True)
def test_no_command_changes_a_file_that_it_did_not_write(person):
    statuses = []
    for command, output in person.random.sample(COMMANDS, len(COMMANDS)):
        if person.random.random() < 0.2:  # a slip of the tab key
            output = str(person.random.choice([*person.files, *(name for _, name in COMMANDS)]))
        planted = [person.plant(output) for _ in range(2) if Path(output) not in person.files]
        statuses.append(main(command.format(output).split()))
        assert not person.lost(), command.format(output)
        for path in filter(None, planted):
            if person.random.random() < 0.6:
                person.take_away(path)
    assert set(statuses) == {0, 2}


@pytest.mark.parametrize(
    ("command", "output"), [line for line in COMMANDS if line[1].endswith((".csv", ".json"))]
)
def test_a_command_replaces_its_untouched_output_and_no_labels(person, command, output):
    assert main(command.format(output).split()) == 0
    for labels in "labels.csv", "truth.csv":
        assert main(command.format(labels).split()) == 2
    assert not person.lost()
