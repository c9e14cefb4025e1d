"""Reading site.toml and job files, as people really type them."""

import pytest

from mpiprof import MpiprofError
from mpiprof.config.job import load_job, name_of_command, with_python
from mpiprof.config.site import Site, load_site
from mpiprof.launch.schedulers.choice import scheduler_names
from tests.helpers.paths import ROOT

CLEAN = '[sites.centre]\naccount = "1234"\ntime = "00:10:00"\nmodules = ["CUDA", "OpenMPI"]\ngpus_per_node = 4\n'
CENTRE = Site("centre", account="1234", time="00:10:00", modules=("CUDA", "OpenMPI"), gpus_per_node=4)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A function that writes a site.toml and loads it, as `submit` does."""
    monkeypatch.delenv("MPIPROF_SITE", raising=False)

    def load(content, name=None):
        (tmp_path / "site.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_site(name, tmp_path / "site.toml", scheduler_names())

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        '```toml\nformat = "1"\n' + CLEAN.replace(" = ", "\xa0= ").replace('"1234"', "\u201c1234\u201d") + "```\n",
        ("# Zürich\n" + CLEAN).encode("cp1252"),
        '[sites.centre]\nAccount = 1234\ntime = 00:10:00\nmodules = "CUDA OpenMPI"\ngpus-per-node = "4"',
        'Format = 1\nDefault = "centre"\n[Sites.other]\n' + CLEAN.replace("[sites", "[Sites"),
        '[sites.centre]\naccount = "1234"\ntime = 00:10:00\nmodules = ["CUDA OpenMPI"]\ngpus_per_node = "gpu:4"',
        'format = 1\naccount = "1234"\ndefault = "centre"\n[sites.other]\n' + CLEAN.replace('account = "1234"\n', ""),
    ],
)
def test_a_site_as_people_type_it(site, content):
    assert site(content) == CENTRE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('acount = "x"', "unknown key 'acount'. Did you mean 'account'"),
        ("partition = gpu", "straight quotes.*\n.*partition = gpu"),
        ('time = "ten minutes"', "'time' must be a Slurm time"),
        ("ranks_per_node = 0", "1 or more"),
        ('gpus_per_node = "a100"', "a type and a number"),
        ('stop_margin_s = "soon"', "such as 90"),
        ('scheduler = "pbs"', "one of auto, slurm, local"),
        ('account = "a\\nb"', "one line"),
        ('[centre]\naccount = "x"', r"A site's heading is \[sites.NAME\]"),
        ("[sites.a]\n[sites.b]", "several sites"),
        ('default = "b"\n[sites.a]', "no site 'b'"),
        ("[profile]\nsampel = true", "in 'profile', unknown key 'sampel'. Did you mean 'sample'"),
        ('[tools.x]\ncomand = "x"', "in 'tools', in 'x', unknown key 'comand'"),
        ('[tools.x]\nwraps = "launcher"\ncommand = "x {rank}"', "only with wraps"),
        ('[tools.nsys]\ncommand = "x"', "named none of"),
        ('launch = "srun \'open"', "quotes are closed"),
        ("format = 2", "upgrade mpiprof"),
        ("#" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_site_names_its_fault(site, content, message):
    with pytest.raises(MpiprofError, match=message):
        site(content)


@pytest.mark.parametrize("time", ["30", "30:15", "1:30:00", "2-12", "2-12:30", "2-12:30:15", "UNLIMITED"])
def test_slurms_time_spellings(site, time):
    assert site(f'time = "{time}"').time == time


def test_sites_are_looked_up_from_flag_environment_project_and_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("MPIPROF_SITE", "MPIPROF_SITE_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert load_site().name == "here"
    (tmp_path / "mpiprof").mkdir()
    for name, path in (("user", "mpiprof/site.toml"), ("project", "site.toml")):
        (tmp_path / path).write_text(f"[sites.{name}]")
        assert load_site().name == name
    assert load_site("user").name == "user"
    (tmp_path / "class.toml").write_text('default = "a"\n[sites.a]\n[sites.b]')
    monkeypatch.setenv("MPIPROF_SITE_FILE", "class.toml")
    assert load_site().name == "a"
    monkeypatch.setenv("MPIPROF_SITE", "b")
    assert [load_site().name, load_site("a").name, load_site("site.toml").name] == ["b", "a", "project"]


def test_the_shipped_files_load():
    assert load_site("cluster", ROOT / "site.toml").scheduler == "slurm"
    assert load_job("jacobi", ["-nx", "9"], "py").command == ("py", str(ROOT / "examples/jacobi/jacobi.py"), "-nx", "9")


def test_a_job_in_the_project_comes_before_a_shipped_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/jacobi.toml").write_text("command = \"./app 'two words'\"\nranks = 3")
    job = load_job("jacobi", ["{python}"], "py")
    assert (job.command, job.ranks) == (("./app", "two words", "{python}"), 3)


def test_an_executable_script_still_gets_a_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").touch(0o755)
    assert [with_python([name], "py")[0] for name in ("app.py", "./app.py")] == ["py", "py"]
    (tmp_path / "app.py").write_text("#!/my/python")
    assert [with_python([name], "py")[0] for name in ("app.py", "./app.py")] == ["py", "./app.py"]


def test_a_command_is_named_after_its_script():
    assert name_of_command(["python3", "my solver%.py"]) == "my_solver"
    assert name_of_command(["bash", "-c", "cd work && sleep 1"]) == "sleep"
    assert name_of_command(["bash", "-c", '"$@"; true', "wrapper", "sleep", "1"]) == "sleep"


@pytest.mark.parametrize(
    ("typed", "wanted"),
    [
        ('gpus_per_node = "a100:4"', ["--gpus-per-node=a100:4", "--nodes=2"]),
        ('gpus_per_node = "gpu:a100_3g.20gb:4"', ["--gpus-per-node=a100_3g.20gb:4"]),
        ('time = "1h30m"', ["--time=1:30:00"]),
        ('sbatch_args = ["--mem 4G", "-C gpu --exclusive"]', ["--mem 4G -C gpu --exclusive"]),
        ('sbatch_args = ["#SBATCH --mem=4G", "--comment=two words"]', ["--mem=4G '--comment=two words'"]),
    ],
)
def test_what_sbatch_gets(mpiprof, typed, wanted):
    mpiprof.site(f'scheduler = "slurm"\n{typed}')
    script = mpiprof("submit", "-n", 8, "--tool", "none", "--dry-run", "--", "true").stdout
    assert {f"#SBATCH {arguments}" for arguments in wanted} <= set(script.splitlines())


def test_a_site_can_ask_for_no_gpus(site):
    assert site("gpus_per_node = 4\n[sites.cpu]\ngpus_per_node = 0").gpus_per_node is None


@pytest.mark.parametrize("command", ["./app > out", "./app 2>&1", "./app <in", "./app | tee log", "./a && ./b"])
def test_a_jobs_command_is_not_shell(tmp_path, command):
    (tmp_path / "job.toml").write_text(f'command = "{command}"')
    with pytest.warns(UserWarning, match="No shell reads"):
        assert load_job(str(tmp_path / "job.toml"), (), "python").command == tuple(command.split())


def test_a_quoted_operator_is_an_argument(tmp_path):
    (tmp_path / "job.toml").write_text("""command = "./app '>' --filter a|b" """)
    assert load_job(str(tmp_path / "job.toml"), (), "python").command == ("./app", ">", "--filter", "a|b")
    (tmp_path / "job.toml").write_text('command = ["./app", ">", "out"]')
    with pytest.warns(UserWarning, match="gets '>' as an argument"):
        assert load_job(str(tmp_path / "job.toml"), (), "python").command == ("./app", ">", "out")
