import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import assert_equal

import fewshot_unsup as fu

WORKER = Path(__file__).with_name("distributed_worker.py")


def run_torchrun(working_directory, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return subprocess.run(
        [sys.executable, *launch, WORKER, *arguments],
        cwd=working_directory,
        capture_output=True,
        text=True,
        timeout=200,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_resume_after_sigkill_and_match_single_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert run_torchrun(tmp_path, "kill").returncode != 0
    process = run_torchrun(tmp_path)
    assert process.returncode == 0, process.stderr
    first, second = (torch.load(tmp_path / f"results{rank}.pt") for rank in (0, 1))
    assert_equal(first, second)
    assert first["resume_step"] == 7
    assert process.stderr.count("step 10,") == 1
    assert process.stdout.count("threads at exit:") == 2
    assert "gloo" not in process.stdout
    assert not (tmp_path / "rank1").exists()

    worker = runpy.run_path(str(WORKER))
    assert_equal((first["features"], first["embedded"]), (worker["IMAGES"][:8].flatten(1), 4))
    single_process, tasks = worker["make_learner"](seed=0), worker["make_training_tasks"]()
    single_process.fit(
        [fu.Task.join([tasks.draw(2 * i), tasks.draw(2 * i + 1)]) for i in range(10)], steps=10, progress=False
    )
    torch.testing.assert_close(first["maml"], single_process.method.state_dict())
    assert_equal(
        first["scores"], [single_process.evaluate(worker["make_test_tasks"](), count).per_task for count in (1, 11)]
    )


@pytest.mark.parametrize(
    "environment",
    [
        {"RANK": "1"},
        {"RANK": "1", "WORLD_SIZE": "2"},
        {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"},
        {"SLURM_PROCID": "1", "SLURM_NTASKS": "2"},
    ],
    ids=["rank only", "no address", "Lightning", "SLURM"],
)
def test_rank_variables_are_ignored_without_process_group(environment, tmp_path, monkeypatch):
    worker = runpy.run_path(str(WORKER))
    expected = worker["make_learner"](0).evaluate(worker["make_test_tasks"](), 8).per_task
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    worker["make_learner"](0).save(tmp_path / "a.fsu")
    assert_equal(
        fu.MetaLearner.load(tmp_path / "a.fsu", device="cpu").evaluate(worker["make_test_tasks"](), 8).per_task,
        expected,
    )
