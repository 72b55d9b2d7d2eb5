"""Where submitit starts workers: on Slurm, or on this machine."""

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal, Protocol

import submitit
from msgspec import Meta, Struct
from submitit import Job
from submitit.core.utils import FailedJobError

from nnfit.errors import UserError
from nnfit.runs.folder import remove_if_empty

Count = Annotated[int, Meta(ge=1)]
# These go into a shell script, and may come from the folder of someone else's sweep.
Name = Annotated[str, Meta(pattern=r"\A[ -~]+\Z")]

WARNING_SECONDS = 30  # before the time limit, for a worker to save its checkpoint


class Request(Struct, forbid_unknown_fields=True):
    cluster: Literal["slurm", "local"]
    workers: Count
    retries: Annotated[int, Meta(ge=0)]
    timeout_min: Count
    cpus_per_task: Count
    gpus_per_node: Count | None = None
    mem_gb: Count | None = None
    partition: Name | None = None
    account: Name | None = None
    qos: Name | None = None
    constraint: Name | None = None


class Queue(Protocol):
    poll_seconds: float

    def submit(self, work: Callable[[], None], logs: Path) -> Job: ...

    def alive(self, jobs: Sequence[Job]) -> list[Job]:
        """Those that are waiting or running."""

    def stop(self, job: Job) -> None:
        """Have SIGTERM sent to a job."""


class Slurm:
    poll_seconds = 5.0

    def __init__(self, request: Request) -> None:
        if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
            raise UserError(
                "hydra/launcher=slurm needs sbatch, squeue and srun on the PATH. "
                "To try it on this machine, use hydra/launcher=submitit_local."
            )
        self.request = request

    def submit(self, work: Callable[[], None], logs: Path) -> Job:
        request, executor = self.request, submitit.SlurmExecutor(logs)
        executor.update_parameters(
            job_name="nnfit",
            time=request.timeout_min,
            cpus_per_task=request.cpus_per_task,
            gpus_per_node=request.gpus_per_node,
            mem=request.mem_gb and f"{request.mem_gb}G",
            partition=request.partition,
            account=request.account,
            qos=request.qos,
            constraint=request.constraint,
            signal_delay_s=WARNING_SECONDS,
            stderr_to_stdout=True,
            additional_parameters={"no_requeue": True},  # or a lost job would come back twice
        )
        earlier = _staged(logs)
        try:
            # Or srun would take the SLURM_* variables of an allocation that this command runs in.
            with submitit.helpers.clean_env():
                return executor.submit(work)
        except FailedJobError as error:
            for path in _staged(logs) - earlier:
                path.unlink()
            remove_if_empty(logs)
            raise UserError(f"Slurm refused the job: {str(error).strip()}") from None

    def alive(self, jobs: Sequence[Job]) -> list[Job]:
        # submitit's own `done` needs Slurm's accounting, and waits for ever for a pre-empted job.
        command = ["squeue", "--all", "--noheader", "--format=%i", f"--user={os.getuid()}"]
        answer = subprocess.run(command, capture_output=True, text=True)
        listed = answer.stdout.split()
        # A controller that does not answer has not said that anything is lost.
        return [job for job in jobs if answer.returncode or job.job_id in listed]

    def stop(self, job: Job) -> None:
        job.cancel(check=False)


def _staged(logs: Path) -> set[Path]:
    """What submitit writes before a job has the number that its files are then named by."""
    return {*logs.glob("[0-9a-f]" * 32 + ".pkl"), *logs.glob(".submission_file_*.sh")}


class Processes:
    poll_seconds = 0.1

    def __init__(self, request: Request) -> None:
        self.request = request

    def submit(self, work: Callable[[], None], logs: Path) -> Job:
        executor = submitit.LocalExecutor(logs)
        executor.update_parameters(
            timeout_min=self.request.timeout_min,
            gpus_per_node=self.request.gpus_per_node or 0,
            signal_delay_s=WARNING_SECONDS,
            stderr_to_stdout=True,
        )
        # Workers inherit the mask. Ctrl-C then reaches only this process, which passes it on.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return executor.submit(work)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def alive(self, jobs: Sequence[Job]) -> list[Job]:
        return [job for job in jobs if not job.done()]

    def stop(self, job: Job) -> None:
        os.kill(int(job.job_id), signal.SIGTERM)  # `cancel` would allow it one second to save
