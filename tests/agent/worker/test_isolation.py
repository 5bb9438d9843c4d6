"""Libraries are imported once; nothing else passes from one task to another."""

import json
import shutil
import ssl
import time

import certifi
import pytest

from tests.agent.worker.tasks.rig import linux_only, rig_fixture  # noqa: F401

pytestmark = linux_only


def test_libraries_are_learnt_and_the_users_code_is_imported_afresh(rig):
    rig.library("lib", "calls = []")
    rig.own("tools", "VERSION = 1")
    rig.script(
        "import lib, tools\nlib.calls.append(1)\nsay(lib.preloaded(), tools.preloaded(), tools.VERSION, lib.calls)"
    )
    assert rig.ask() == [False, False, 1, [1]]
    assert rig.ask() == [True, False, 1, [1]]
    rig.own("tools", "VERSION = 2")
    assert rig.ask() == [True, False, 2, [1]]


def test_a_library_that_only_later_tasks_import_is_learnt_too(rig):
    rig.library("lib")
    rig.library("late")
    rig.script("import lib\nsay()")
    rig.ask_once_learnt()
    rig.script("import lib, late\nsay(late.preloaded())")
    assert [rig.ask() for _ in range(9)] == [[False]] * 8 + [[True]]


def test_a_library_that_is_only_looked_for_is_not_loaded(rig):
    rig.library("lib")
    rig.library("optional")
    rig.script("""
        import importlib.util, lib
        importlib.util.find_spec("optional")
        say(lib.preloaded(), "optional" in sys.modules)
    """)
    assert rig.ask_once_learnt() == [True, False]


@pytest.mark.parametrize(
    "reading",
    [
        "os.environ['KITARU_API_TOKEN']",
        "os.getenv('KITARU_API_TOKEN')",
        "dict(os.environ)['KITARU_API_TOKEN']",
        "os.environb[b'KITARU_API_TOKEN'].decode()",
    ],
)
def test_a_library_that_reads_a_tasks_variable_is_imported_by_each_task(rig, reading, caplog):
    rig.library("lib")
    rig.library("reader", f"import lib\nTOKEN = {reading}")
    rig.library("wrapper", "from reader import TOKEN")
    rig.script("import reader, wrapper, lib\nsay(wrapper.TOKEN, lib.preloaded())")
    rig.ask()
    assert [rig.ask(KITARU_API_TOKEN=token) for token in "ab"] == [["a", True], ["b", True]]
    assert "Each task imports reader itself, because its import reads KITARU_" in caplog.text


def test_each_agent_version_has_its_own_settings(rig):
    rig.library("lib", "REGION = os.environ['REGION']")
    rig.script("import lib\nsay(lib.REGION, lib.preloaded())")
    answers = [rig.ask(REGION=region) for region in ("eu", "us", "eu", "us")]
    assert answers == [["eu", False], ["us", False], ["eu", True], ["us", True]]


@pytest.mark.parametrize(
    "reading", ["os.getenv('REGION')", "next((os.environ[name] for name in os.environ if name == 'REGION'), None)"]
)
def test_a_variable_that_the_task_sets_first_reaches_the_library(rig, reading):
    rig.library("early", "REGION = os.getenv('REGION')")
    rig.library("reader", f"REGION = {reading}")
    rig.library("indifferent")
    rig.script("""
        import early
        os.environ["REGION"] = os.environ["KITARU_TASK_ID"]
        import reader, indifferent
        say(early.REGION, reader.REGION, early.preloaded(), indifferent.preloaded())
    """)
    rig.ask()
    assert [rig.ask(KITARU_TASK_ID=name) for name in "ab"] == [[None, "a", True, True], [None, "b", True, True]]


def test_a_variable_that_no_earlier_task_set_reaches_the_library_at_once(rig):
    rig.library("early", "REGION = os.getenv('REGION')")
    rig.library("package/__init__")
    rig.library("package/reader", "REGION = os.getenv('REGION')")
    rig.library("wrapper", "import package.reader\nREGION = package.reader.REGION")
    rig.script("""
        import early, package
        os.environ.update(json.load(open("dotenv.json")))
        import wrapper
        from package import reader
        say(early.REGION, reader.REGION, wrapper.REGION, early.preloaded(), wrapper.preloaded())
    """)
    rig.write(rig.project / "dotenv.json", "{}")
    assert rig.ask_once_learnt() == [None, None, None, True, True]
    rig.write(rig.project / "dotenv.json", '{"REGION": "eu"}')
    assert [rig.ask(), rig.ask()] == [[None, "eu", "eu", True, False]] * 2


def test_a_variable_that_native_code_reads_reaches_it(rig, caplog):
    rig.borrow("numpy", "numpy.libs")
    rig.script("""
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        preloaded = "numpy" in sys.modules
        import numpy
        say(preloaded)
    """)
    assert rig.ask_once_learnt() == [False]
    assert "may read OPENBLAS_NUM_THREADS" in caplog.text


def test_a_variable_that_a_library_sets_is_there_for_each_task(rig):
    rig.library("lib", "os.environ.setdefault('MODE', 'quick')")
    rig.script("import lib\nsay(lib.preloaded(), os.environ['MODE'])")
    assert rig.ask_once_learnt() == [True, "quick"]


LEFTOVERS = {
    "starts a thread": "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
    "keeps a file or connection open": "import socket; pair = socket.socketpair()",
    "starts a process": "import subprocess; helper = subprocess.Popen(['sleep', '5'])",
    "makes a temporary file": "import tempfile; folder = tempfile.TemporaryDirectory()",
    "configures logging": "import logging; logging.basicConfig()",
    "raises KeyError": "import sys; vars(sys.modules['__main__'])['say']",
    "crashes or hangs": "import sys; hasattr(sys.modules['__main__'], 'say') or os._exit(1)",
    "needs settings": "try: import settings\nexcept ImportError: pass",
}


@pytest.mark.parametrize("reason", LEFTOVERS)
def test_a_library_whose_import_cannot_be_shared_is_imported_by_each_task(rig, reason, caplog):
    rig.library("lib")
    rig.library("unsafe", "import lib\n" + LEFTOVERS[reason])
    rig.library("wrapper", "import unsafe")
    rig.library("later")
    rig.own("settings", "assert os.environ['KITARU_TASK_ID']")
    rig.script("import unsafe, wrapper, lib, later\nsay(*(each.preloaded() for each in (unsafe, wrapper, lib, later)))")
    assert rig.ask_once_learnt() == [False, False, True, True]
    assert f"Each task imports unsafe itself, because its import {reason}" in caplog.text


def test_only_the_unsafe_part_of_a_package_is_left_out(rig):
    rig.library("package/__init__")
    rig.library("package/unsafe/__init__", LEFTOVERS["starts a thread"])
    rig.library("package/unsafe/part")
    rig.script("import package.unsafe.part\nsay(package.preloaded(), package.unsafe.part.preloaded())")
    assert rig.ask_once_learnt() == [True, False]


def test_each_task_draws_its_own_random_numbers_unless_they_were_seeded(rig):
    rig.library("lib", "import random\nfree, seeded = random.Random(), random.Random(1)")
    rig.script("""
        import lib, random, multiprocessing
        key = multiprocessing.current_process().authkey.hex()
        say(lib.preloaded(), lib.seeded.random(), lib.free.random(), random.random(), key)
    """)
    ordinary, first, second = rig.ask(), rig.ask(), rig.ask()
    assert first[:2] == second[:2] == [True, ordinary[1]]
    assert not set(first[2:]) & set(second[2:])


def test_native_generators_are_reseeded(rig):
    rig.borrow("numpy", "numpy.libs", "uuid_utils")
    rig.library("lib", "import numpy.random, uuid_utils\nuuid_utils.uuid4()")
    rig.library("sampler", "import numpy.random\ngenerator = numpy.random.default_rng()")
    rig.script("""
        import lib, numpy, sampler, uuid_utils
        square = numpy.ones((300, 300))
        product = (square @ square)[0, 0]
        say(lib.preloaded(), product, numpy.random.random(), sampler.generator.random(), uuid_utils.uuid4().hex)
    """)
    first, second = rig.ask_once_learnt(), rig.ask()
    assert first[:2] == second[:2] == [True, 300]
    assert not set(first[2:]) & set(second[2:])


def install(rig, name, source, installer="pip"):
    rig.library(name)
    rig.write(rig.site / f"{name}-1.dist-info/RECORD", f"{name}.py,,\n")
    rig.write(rig.site / f"{name}-1.dist-info/INSTALLER", f"{installer}\n")
    rig.write(rig.site / f"{name}-1.dist-info/direct_url.json", json.dumps(source))


def test_the_users_code_is_imported_afresh_wherever_it_is_installed(rig, tmp_path):
    install(rig, "from_folder", {"url": "file:///src", "dir_info": {}})
    install(rig, "from_git", {"url": "ssh://git.example/agent", "vcs_info": {}})
    install(rig, "from_conda", {"url": "file:///build", "dir_info": {}}, "conda")
    rig.library("../../../../checkout/editable")
    rig.write(rig.site / "editable.pth", str(tmp_path / "checkout"))
    rig.library("app/__init__")
    rig.library("app/tools")
    rig.script("""
        import app.tools, editable, from_conda, from_folder, from_git
        say(*(each.preloaded() for each in (from_conda, app, app.tools, editable, from_folder, from_git)))
    """)
    shutil.move(rig.project / "agent.py", rig.site / "app/main.py")
    for arguments in ("-m app.main", str(rig.site / "app/main.py")):
        assert rig.ask_once_learnt(arguments) == [True, False, False, False, False, False]


def test_an_install_is_seen_by_the_next_task(rig):
    rig.library("lib", "try: import extra\nexcept ImportError: extra = None")
    rig.script("import lib\nsay(lib.preloaded(), lib.extra is not None)")
    assert rig.ask_once_learnt() == [True, False]
    rig.library("extra")
    assert [rig.ask(), rig.ask()] == [[False, True], [True, True]]


def test_a_library_edited_in_place_is_seen_within_a_second(rig):
    rig.library("package/__init__", "VERSION = 1")
    rig.script("import package\nsay(package.preloaded(), package.VERSION)")
    assert rig.ask_once_learnt() == [True, 1]
    rig.library("package/__init__", "VERSION = 2")
    time.sleep(1)
    assert rig.ask()[1] == 2


def test_a_settings_file_that_a_library_read_is_read_again_when_it_changes(rig):
    rig.library("lib", "with open('.env') as file: SETTING = file.read()")
    rig.script("import lib\nopen('log', 'a').close()\nsay(lib.preloaded(), lib.SETTING)")
    rig.write(rig.project / ".env", "old")
    assert [rig.ask_once_learnt(), rig.ask()] == [[True, "old"]] * 2
    rig.write(rig.project / ".env", "new")
    assert rig.ask()[1] == "new"


@pytest.mark.parametrize("name", ["lib", "csv"])
def test_a_new_file_of_the_users_hides_a_loaded_module(rig, name):
    rig.library("lib")
    rig.script(f"import lib, {name} as module\nsay(hasattr(module, 'MINE'))")
    assert rig.ask_once_learnt() == [False]
    rig.own(name, "MINE = True")
    assert [rig.ask(), rig.ask()] == [[True]] * 2


@pytest.mark.parametrize(
    "swap", ["sys.path.insert(0, 'vendor')", "import vendor.colorsys; sys.modules['colorsys'] = vendor.colorsys"]
)
def test_a_module_that_the_task_swaps_reaches_the_library(rig, swap):
    rig.own("vendor/colorsys", "MINE = True")
    rig.library("lib", "import colorsys")
    rig.script(f"{swap}\nimport lib\nsay(hasattr(lib.colorsys, 'MINE'))")
    assert rig.ask_once_learnt() == [True]


def test_a_folder_that_later_tasks_put_on_the_path_is_learnt(rig):
    rig.own("vendor/lib")
    rig.library("lib")
    rig.script("import lib\nsay(lib.preloaded())")
    assert rig.ask_once_learnt() == [True]
    rig.script("sys.path.insert(0, 'vendor')\nimport lib\nsay(lib.preloaded())")
    assert rig.ask_once_learnt() == [False]


def test_a_replaced_working_folder_is_the_one_that_is_used(rig):
    rig.script("say(open('data').read())")
    rig.write(rig.project / "data", "old")
    assert rig.ask_once_learnt() == ["old"]
    shutil.copytree(rig.project.rename(rig.project.with_name("previous")), rig.project)
    rig.write(rig.project / "data", "new")
    assert rig.ask() == ["new"]


def test_tls_contexts_are_ready_but_never_shared_or_out_of_date(rig):
    bundle = rig.project / "trusted.pem"
    shutil.copy(certifi.where(), bundle)
    trusted = ssl.create_default_context(cafile=bundle).cert_store_stats()["x509"]
    rig.script("""
        import ssl
        loads = []
        load = ssl.SSLContext.load_verify_locations
        ssl.SSLContext.load_verify_locations = lambda *given: (loads.append(1), load(*given))
        first = ssl.create_default_context(cafile="trusted.pem")
        checked, first.check_hostname = first.check_hostname, False
        second = ssl.create_default_context(cafile="trusted.pem")
        say(len(loads), checked and second.check_hostname, second.cert_store_stats()["x509"])
    """)
    assert [rig.ask() for _ in range(3)] == [[2, True, trusted], [0, True, trusted], [0, True, trusted]]
    end = "-----END CERTIFICATE-----\n"
    bundle.write_text(bundle.read_text().partition(end)[0] + end)
    assert rig.ask() == [2, True, 1]


def test_schemas_that_tasks_build_are_built_in_advance(rig):
    rig.borrow("pydantic", "pydantic_core", "annotated_types", "typing_extensions.py", "typing_inspection")
    rig.library(
        "lib",
        """
        from pydantic import BaseModel, ConfigDict, TypeAdapter
        class Used(BaseModel, defer_build=True): number: int
        class Unused(BaseModel, defer_build=True): number: int
        adapter = TypeAdapter(list[int], config=ConfigDict(defer_build=True))
        """,
    )
    rig.script("""
        from lib import Unused, Used, adapter
        built = [Used.__pydantic_complete__, adapter.pydantic_complete, Unused.__pydantic_complete__]
        say(built, Used(number="1").number, adapter.validate_python(["2"]))
    """)
    assert [rig.ask(), rig.ask()] == [[[False, False, False], 1, [2]], [[True, True, False], 1, [2]]]
