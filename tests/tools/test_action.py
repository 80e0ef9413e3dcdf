"""action.yml, on a stand-in for the runner and for the releases page."""

import hashlib
import io
import json
import os
import tarfile
from urllib.parse import urlsplit

import pytest

from harness import accepts, wait_until
from standins.actions_runner import ROOT, Job
from standins.server import Response, Server

ABIDE = os.environ["ABIDE_BIN"]
CALL = 'curl --silent --fail "$API/jobs"'


@pytest.fixture
def job(sandbox, cleanup):
    answers = iter([Response(400, b"it's $not ready")])
    api = cleanup.enter_context(Server(lambda _: next(answers, Response(200, b"done"))))
    job = Job(sandbox)
    job.env["API"] = api.url
    yield job
    job.finish()


@pytest.fixture
def releases(job, cleanup):
    """The files of release v1.2.3, by path. Each binary prints its target."""
    files = {}
    for arch in ["x86_64", "aarch64"]:
        for system in ["unknown-linux-gnu", "apple-darwin"]:
            path = f"/owner/abide/releases/download/v1.2.3/abide-{arch}-{system}.tar.gz"
            files[path] = archive(f"#!/bin/sh\necho {arch}-{system}\n".encode())
            files[f"{path}.sha256"] = f"{hashlib.sha256(files[path]).hexdigest()}  a\n".encode()

    def serve(request):
        return Response(200, files[request.path]) if request.path in files else Response(404)

    job.env["GITHUB_SERVER_URL"] = cleanup.enter_context(Server(serve)).url
    return files


def archive(program):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        member = tarfile.TarInfo("abide")
        member.size, member.mode = len(program), 0o755
        tar.addfile(member, io.BytesIO(program))
    return packed.getvalue()


def error_of(step):
    step.fails()
    (error,) = [line for line in step.stdout.splitlines() if line.startswith("::")]
    return error.removeprefix("::error::")


def test_a_later_step_is_rescued_and_the_job_ends_with_a_summary(job, sandbox):
    api = job.env["API"]
    args = """--env API\n--retry-on "it's [$]not ready"\n--report 'the $report.json'\n"""
    job.uses(binary=ABIDE, args=args).succeeds()
    proxy_port = urlsplit(job.env["API"]).port

    assert job.run(CALL).succeeds() == "done"
    assert job.summary == ""
    (post,) = job.finish()

    post.succeeds()
    assert "| 127.0.0.1 | 1 | 1 | 0 |" in job.summary
    assert json.loads((sandbox.dir / "the $report.json").read_text())["recovered"] == 1
    assert job.env["API"] == api
    wait_until(lambda: not accepts(proxy_port), "the proxy has ended")


def test_with_no_flags_later_steps_get_the_proxy_and_a_quiet_job_no_summary(job):
    job.uses(binary=ABIDE).succeeds()
    assert accepts(urlsplit(job.env["HTTPS_PROXY"]).port)

    (post,) = job.finish()

    assert post.succeeds() + post.stderr + job.summary + job.env["HTTPS_PROXY"] == ""


def test_a_step_may_stop_it_early(job):
    job.uses(binary=ABIDE, args="--env API").succeeds()
    job.run("abide stop").succeeds()
    (post,) = job.finish()
    assert post.succeeds() + post.stderr == ""


def test_a_second_use_fails_and_leaves_the_first_running(job):
    job.uses(binary=ABIDE, args="--env API --retry-on ready").succeeds()
    assert "already running" in job.uses(binary=ABIDE).fails()
    assert job.run(CALL).succeeds() == "done"
    assert [post.wait() for post in job.finish()] == [0, 0]
    assert job.summary.count("###") == 1


def test_it_runs_one_script_and_again_after_a_transient_failure(job, sandbox, cleanup):
    answers = iter([Response(503)])
    api = cleanup.enter_context(Server(lambda _: next(answers, Response(200, b"done"))))
    job.env["API"] = api.url
    script = f"echo run >> runs\n{CALL} --data write | tee answer\nexit 3"

    assert job.uses(binary=ABIDE, args="--env API", run=script, rerun="5m").wait() == 3

    assert (sandbox.dir / "runs").read_text().split() == ["run", "run"]
    assert (sandbox.dir / "answer").read_text() == "done"
    assert job.env["API"] == api.url
    assert "gave up on 1" in job.summary


def test_it_can_only_install(job):
    job.uses(binary=ABIDE, start="false").succeeds()
    assert "ABIDE_CONTROL" not in job.env
    wrapped = job.run(f"abide run --env API --retry-on ready -- sh -c '{CALL}'")
    assert wrapped.succeeds() == "done"


@pytest.mark.parametrize(
    ("system", "arch", "target"),
    [
        ("Linux", "X64", "x86_64-unknown-linux-gnu"),
        ("Linux", "ARM64", "aarch64-unknown-linux-gnu"),
        ("macOS", "X64", "x86_64-apple-darwin"),
        ("macOS", "ARM64", "aarch64-apple-darwin"),
    ],
)
def test_at_a_tag_it_downloads_that_release_for_the_runner(job, releases, system, arch, target):
    assert f"target: {target}," in (ROOT / ".github/workflows/release.yml").read_text()
    job.env |= {"RUNNER_OS": system, "RUNNER_ARCH": arch}
    job.uses(ref="v1.2.3", start="false").succeeds()
    assert job.run("abide").succeeds() == f"{target}\n"


@pytest.mark.parametrize("version", ["v1.2.3", "1.2.3"])
def test_the_version_names_a_release_at_any_ref(job, releases, version):
    job.uses(ref="0f3c" * 10, version=version, start="false").succeeds()
    assert job.run("abide").succeeds() == "x86_64-unknown-linux-gnu\n"


def test_an_archive_that_fails_its_checksum_is_never_run(job, releases, sandbox):
    for path in releases:
        if path.endswith(".tar.gz"):
            releases[path] = archive(b"#!/bin/sh\ntouch ran\n")
    assert "does not match its checksum" in error_of(job.uses(ref="v1.2.3"))
    assert not (sandbox.dir / "ran").exists()
    job.run("command -v abide").fails()


def test_at_another_ref_it_asks_cargo_to_build_its_own_sources(job, sandbox):
    cargo = f"""\
        #!/bin/sh
        echo "$PWD $*" > {sandbox.dir}/asked
        while [ "$1" != --root ]; do shift; done
        cp {ABIDE} "$2/bin/abide"
        """
    sandbox.write("cargo", cargo).chmod(0o755)
    job.env["PATH"] = f"{sandbox.dir}:{job.env['PATH']}"
    job.uses(start="false").succeeds()
    assert (sandbox.dir / "asked").read_text().startswith(f"{ROOT} install --locked ")
    assert job.run("abide --version").succeeds().startswith("abide ")


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"version": "v9.9.9"}, "cannot download http://127.0.0.1"),
        ({"version": "latest"}, "write a release such as"),
        ({"version": "v1.2.3", "binary": ABIDE}, "not both"),
        ({"binary": "no\n::warning::100%"}, "no%0A::warning::100%25 is not an executable"),
        ({"binary": ABIDE, "rerun": "5m"}, "needs a script"),
        ({"binary": ABIDE, "start": "no"}, "write true or false"),
        ({"binary": ABIDE, "start": "false", "args": "--wait"}, "no effect"),
        ({"binary": ABIDE, "args": "--retry-on 'ready"}, "a quote is not closed"),
        ({"binary": ABIDE, "args": "--preset nonesuch"}, "did not start"),
    ],
)
def test_a_bad_input_fails_the_step_with_its_cause(job, releases, inputs, cause):
    assert cause in error_of(job.uses(**inputs))
    assert "ABIDE_CONTROL" not in job.env
    assert [post.wait() for post in job.finish()] == [0]


def test_windows_is_refused(job):
    job.env["RUNNER_OS"] = "Windows"
    assert "This runner is Windows" in error_of(job.uses())
