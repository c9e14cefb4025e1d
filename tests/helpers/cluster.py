"""A real two-node Slurm on loopback, which needs no root. It signals and kills as proctrack/cgroup does."""

import contextlib
import getpass
import os
import secrets
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.helpers.paths import PROGRAMS

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
TmpFS={folder}/tmp-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MpiDefault=none
ReturnToService=2
MailProg=/bin/true
WaitTime=1
FirstJobId={first_job}
GresTypes=gpu
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=32 Gres=gpu:2
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=32 Gres=gpu:2
PartitionName=test Nodes=n[1-2] Default=YES State=UP
"""
SLURM_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "gcc")


def wait_until(condition, what, seconds=60):
    """Call `condition` until it is true. `what` names the awaited thing in the TimeoutError."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)


def log_in(mpiprof, slurm_conf):
    """Put the command line on a login node of the cluster, and return it."""
    mpiprof.env["SLURM_CONF"] = str(slurm_conf)
    # MPI's messages between the two nodes stay on loopback.
    mpiprof.env |= {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm,tcp", "UCX_NET_DEVICES": "lo"}
    # Over UCX, MPICH 5.0 now and then sends pmi2 a line that is too long. See "MPICH under pmi2" in docs/sites.md.
    mpiprof.env["MPIR_CVAR_CH4_NETMOD"] = "ofi"
    mpiprof.site("")
    return mpiprof


def build_library(source, folder):
    """Compile a C file of tests/programs into a library to preload, and return its path."""
    library = Path(folder, source).with_suffix(".so")
    subprocess.run(["gcc", "-shared", "-fPIC", PROGRAMS / source, "-o", library, "-ldl"], check=True)
    return library


def like_nfs(slurm):
    """Put the output folder on programs/like_nfs.c. Return the file that gets a line for each look-up."""
    state = slurm.folder / "nfs"
    state.mkdir()
    slurm.env["LD_PRELOAD"] = str(build_library("like_nfs.c", state))
    slurm.env |= {"LIKE_NFS_ROOT": str(slurm.folder / "reports"), "LIKE_NFS_STATE": str(state)}
    return state / "look-ups"


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _write_configuration(folder):
    """Write slurm.conf, gres.conf and munge's key, and return the path of slurm.conf."""
    config = folder / "slurm.conf"
    text = CONFIGURATION.format(
        host=socket.gethostname().split(".")[0],
        user=getpass.getuser(),
        folder=folder,
        ports=_free_ports(3),
        # MPICH names its shared memory after the job, and a killed job of another cluster leaves that behind.
        first_job=1 + secrets.randbelow(60_000_000),
    )
    config.write_text(text)
    # Slurm takes any device file for a GPU.
    for number, device in enumerate(("/dev/null", "/dev/zero")):
        (folder / f"gpu{number}").symlink_to(device)
    (folder / "gres.conf").write_text(f"NodeName=n[1-2] Name=gpu File={folder}/gpu[0-1] Flags=nvidia_gpu_env\n")
    key = folder / "munge.key"
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    return config


@contextlib.contextmanager
def slurm_cluster(path):
    """Run the cluster, and yield the path of its slurm.conf. `path` is where to look for the daemons."""
    with tempfile.TemporaryDirectory(prefix="slurm") as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        folder.chmod(0o755)
        config = _write_configuration(folder)
        env = {"PATH": path, "SLURM_CONF": str(config)}
        log = stack.enter_context((folder / "daemons.log").open("w"))

        like_cgroup = build_library("like_cgroup.c", folder)

        def start(*command, **variables):
            daemon = subprocess.Popen(command, env=env | variables, stdout=log, stderr=log, cwd=folder)
            stack.enter_context(daemon)
            stack.callback(daemon.terminate)

        def ask(*command):
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
        try:
            wait_until((folder / "munge.sock").exists, "munged")
            start("slurmctld", "-D")
            for node in ("n1", "n2"):
                (folder / f"tmp-{node}").mkdir()  # for the node's PMIx server
                start("slurmd", "-D", "-N", node, LD_PRELOAD=str(like_cgroup))
            wait_until(lambda: ask("sinfo", "-hN", "-o%T").split() == ["idle", "idle"], "the nodes")
        except TimeoutError as error:
            raise RuntimeError(f"{error}:\n{(folder / 'daemons.log').read_text()[-3000:]}") from None
        try:
            yield config
        finally:
            ask("scancel", "--partition=test")
            wait_until(lambda: not ask("squeue", "-h"), "the jobs to end")
