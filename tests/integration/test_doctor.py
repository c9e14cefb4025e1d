"""`doctor` finds what is wrong with a site, and says how to mend it."""

import shutil

import pytest


def doctor(mpiprof, *options, status=0):
    """Run `doctor`, and return its checks by name. Each fault must have a fix, and nothing may be left behind."""
    checks = {check["name"]: check for check in mpiprof.json("doctor", *options, status=status)["checks"]}
    assert all(check["fix"] for check in checks.values() if check["result"] in ("failed", "warning"))
    assert not (mpiprof.folder / "reports").exists()
    return checks


def test_a_laptop(mpiprof):
    mpiprof.hide("nsys")
    printed = mpiprof("doctor").stdout
    assert "ok       one world" in printed
    assert "warning  nsys" in printed
    assert "Fix: Add Nsight" in printed


def test_a_cluster_is_checked_on_a_node_only_when_asked(slurm, nsys):
    checks = doctor(slurm)
    assert [checks[name]["result"] for name in ("Slurm", "kill settings", "one world")] == ["ok", "ok", "skipped"]
    checks = doctor(slurm, "--compute-node")
    assert [checks[name]["result"] for name in ("one world", "nsys", "TMPDIR")] == ["ok"] * 3
    assert "on n1" in checks["one world"]["detail"]


@pytest.mark.parametrize(
    ("site", "name", "words"),
    [
        ('mpi_plugin = "none"', "one world", "two worlds"),
        ('partition = "nowhere"', "Slurm", "partition"),
        ('scheduler = "local"\nenv = { TMPDIR = "/no/such/folder" }', "TMPDIR", "No such file"),
        ('acount = "x"', "site", "account"),
        ('scheduler = "local"\nmpirun = "no-mpirun"', "launcher", "no-mpirun"),
    ],
)
def test_a_fault_is_found(slurm, site, name, words):
    slurm.hide("nsys")
    slurm.site(site)
    check = doctor(slurm, "--compute-node", status=2)[name]
    assert check["result"] == "failed"
    assert words in check["detail"]


def test_a_container_that_srun_starts_is_not_looked_for_on_the_host(slurm):
    slurm.hide("nsys")
    slurm.site('container_args = ["--container-image=image.sqsh"]')
    checks = doctor(slurm)
    assert (checks["container"]["result"], checks["failing ranks"]["result"]) == ("skipped", "warning")
    assert not {"nsys", "MPI"} & set(checks)


def test_a_setting_that_only_cgroup_conf_shows(slurm, slurm_conf):
    slurm.hide("nsys")
    slurm.env["SLURM_CONF"] = shutil.copy(slurm_conf, slurm.folder)
    (slurm.folder / "cgroup.conf").write_text("# SignalChildrenProcesses=no\nSignalChildrenProcesses=yes\n")
    assert "SignalChildrenProcesses is on" in doctor(slurm)["kill settings"]["detail"]


def test_an_output_folder_that_cannot_be_written(mpiprof):
    assert doctor(mpiprof, "-o", "site.toml/reports", status=2)["output folder"]["result"] == "failed"
