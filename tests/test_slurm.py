"""The Slurm scripts, against stand-ins for sbatch, scontrol and the BIDS-App."""

import os
import subprocess
from pathlib import Path

import pytest

SLURM_DIRECTORY = Path(__file__).parents[1] / "slurm"


def write_script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def run_array_task(participant_list, task_index, command):
    environment = os.environ | {"BRAINSEG": command, "SLURM_ARRAY_TASK_ID": str(task_index)}
    arguments = ["bash", SLURM_DIRECTORY / "job.sbatch", participant_list, "my bids", "out"]
    return subprocess.run(arguments, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("participant_count", "scontrol_body", "task_count"),
    [
        (3, "echo 'MaxArraySize            = 1001'", 3),
        (7, "echo 'MaxArraySize            = 4'", 3),
        (1000, "exit 1", 1000),
        (1001, "exit 1", 501),
    ],
)
def test_the_array_covers_all_participants_within_max_array_size(
    participant_count, scontrol_body, task_count, tmp_path
):
    participants = [f"sub-{index:04}" for index in range(participant_count)]
    for participant in participants:
        (tmp_path / "my bids" / participant).mkdir(parents=True)
    write_script(tmp_path / "bin/scontrol", scontrol_body)
    write_script(tmp_path / "bin/sbatch", 'echo "$@" >>sbatch.log; echo 7')
    environment = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    command = [SLURM_DIRECTORY / "submit.sh", "my bids", "out"]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment) == b"7 7\n"
    array_call, group_call = (tmp_path / "sbatch.log").read_text().splitlines()
    assert f"--array=1-{task_count}%" in array_call
    assert "--dependency=afterany:7" in group_call
    (participant_list,) = tmp_path.glob("out/logs/slurm/participants-*")
    assert participant_list.read_text().split() == participants
    last_labels = run_array_task(participant_list, task_count, "echo").stdout.split()
    assert last_labels[-1] == participants[-1]


def test_a_failed_participant_does_not_stop_the_others_of_its_task(tmp_path):
    (participant_list := tmp_path / "list.txt").write_text("sub-1\tsub-2\n")
    program = write_script(tmp_path / "app", 'echo "$5"; [ "$5" = sub-2 ] || exit 65')
    process = run_array_task(participant_list, 1, str(program))
    assert (process.returncode, process.stdout) == (65, "sub-1\nsub-2\n")


@pytest.mark.parametrize(
    ("template", "expected"),
    [("{}", "my bids"), ("'{}' 'my image.sif'", "my image.sif"), ('sh "{}" $HOME', "$HOME")],
)
def test_the_command_may_contain_spaces(template, expected, tmp_path):
    (participant_list := tmp_path / "list.txt").write_text("sub-1\n")
    program = write_script(tmp_path / "my programs/app", 'echo "$1"')
    assert run_array_task(participant_list, 1, template.format(program)).stdout == f"{expected}\n"
