"""`pip install .` and `make install`; `make test-dist` tries the other ways."""

import pytest
from installing import HOST, check_pip
from support import BUILD, ROOT


def test_pip_installs_the_folder(job, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")  # quicker; the other ways build as shipped
    check_pip(job, ROOT)


@pytest.mark.parametrize("searched", ["/usr/local/lib", ""], ids=["Debian", "Red Hat"])
def test_the_plain_name_loads_after_make_install(job, searched):
    """As root, in a private view of the folders that it changes."""
    own_folder = "" if searched else ":/usr/lib64"  # which Red Hat's loader has built in
    script = f"""
        mkdir etc lib64 && cp -a /usr/lib64/. lib64 && echo {searched} >etc/ld.so.conf &&
        ln -sf "$(realpath "$(cc -print-file-name=libc.so.6)")" lib64 &&
        cp -P /etc/alternatives -r etc && mount --bind etc /etc && mount --bind lib64 /usr/lib64 &&
        mount -t tmpfs none /usr/local && mount -t tmpfs none /var/cache &&
        make -s -C {ROOT} -o all install BUILD={BUILD} &&
        LD_LIBRARY_PATH=$LD_LIBRARY_PATH{own_folder} LD_PRELOAD=libkernalin.so "$@"
    """
    if job.start("unshare", "-rm", "true", preload=None).wait():
        pytest.skip("needs user namespaces")
    job.run("unshare", "-rm", "sh", "-c", script, "sh", *HOST, preload=None)
    assert (len(job.files), job.stderr) == (1, "")
    assert (job.folder / "lib64/libkernalin.so").is_symlink() == (not searched)


def test_install_honours_prefix_and_destdir(job):
    places = (f"BUILD={BUILD}", f"DESTDIR={job.folder}/a", "PREFIX=/opt/k")
    job.run("make", "-C", ROOT, "-o", "all", "install", *places, preload=None)
    job.run(
        job.folder / "a/opt/k/bin/kernalin", "run", "sh", "-c", "echo $LD_PRELOAD", preload=None
    )
    assert job.stdout == f"{job.folder}/a/opt/k/lib/libkernalin.so\n"
