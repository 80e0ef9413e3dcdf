"""`abide run` as the first process of a container."""

from harness import Sandbox, abide_run

IN_A_CONTAINER = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


def test_reaps_orphans_and_passes_a_signal_on(sandbox: Sandbox) -> None:
    script = """
        orphan=$(sh -c 'sleep 0.1 >/dev/null & echo $!')
        while [ -e /proc/$orphan ]; do sleep 0.05; done
        trap 'exit 7' TERM
        kill -TERM 1
        while :; do sleep 0.05; done
    """
    assert sandbox.start(*IN_A_CONTAINER, *abide_run(""), "sh", "-c", script).wait() == 7
