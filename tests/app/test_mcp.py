import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from command import COMMAND, KEPT_RUNS, SAMPLES, run
from mcp import Client, StdioServerParameters

from stallscope.app.agent import server, workspace


@pytest.fixture
def root(tmp_path):
    shutil.copytree(SAMPLES / "two-host-oom", tmp_path / "root" / "job")
    (tmp_path / "private.csv").write_text("word\nRuntimeError: swordfish\n")
    return tmp_path / "root"


def converse(target, *calls):
    async def talk():
        async with Client(target) as client:
            replies = [await client.call_tool(name, arguments) for name, arguments in calls]
            return (await client.list_tools()).tools, replies

    with ThreadPoolExecutor(1) as apart:  # Playwright keeps a loop running in the main thread
        tools, replies = apart.submit(asyncio.run, talk()).result()
    return tools, [("ERROR " * reply.is_error) + reply.content[0].text for reply in replies]


def ask(root, name, **arguments):
    return converse(server.create([root]), (name, arguments))[1][0]


def test_a_client_completes_a_diagnosis_over_stdio(root):
    tools, (verdict, digest, lines) = converse(
        StdioServerParameters(command=COMMAND, args=["mcp"], cwd=root),
        ("diagnose", {"path": "job"}),
        ("digest", {"path": "job", "max_chars": 3000}),
        ("read_lines", {"path": "job", "file": "job.log", "first": 5, "count": 1}),
    )
    assert {tool.name for tool in tools} == {
        "diagnose",
        "digest",
        "search",
        "read_lines",
        "ranks",
        "compare",
        "query",
        "explain",
    }
    assert all(tool.annotations.read_only_hint for tool in tools)
    assert "gpu-oom" in verdict
    assert "not in it: rank 5" in digest
    assert lines.startswith("job.log:5: ")
    assert lines.endswith("[The file continues at line 6.]")


def test_the_other_tools(root):
    shutil.copytree(SAMPLES / "healthy", root / "good")
    assert "nccl.log:32: " in ask(root, "search", path="job", text="RANK 5 NRANKS")
    assert "not in it: rank 5" in ask(root, "ranks", path="job")
    assert "step" in ask(root, "compare", good="good", new="job")
    assert ask(root, "query", path="job", sql="SELECT count(*) AS n FROM gpus") == "n\n8\n"
    assert "GPU memory ran out" in ask(root, "explain", text="gpu-oom")
    assert "not a regular expression" in ask(root, "search", path="job", text="(", regex=True)
    assert "give `file` as one of" in ask(root, "read_lines", path="job", first=1)


def test_replies_say_when_they_are_cut_and_hold_no_secret(root):
    token = "hf_" + "aB3dE5gH7jK9mN1pQ3sT5vX7zA9cE1gI3k"
    (root / "long.log").write_text(f"token={token}\n" + f"step 1 loss 0.5 {'word ' * 60}\n" * 900)
    replies = [
        ask(root, "search", path="long.log", text="o"),
        ask(root, "read_lines", path="long.log", first=1, count=10**6),
        ask(root, "query", path="long.log", sql="SELECT line, left(text, 50) FROM lines"),
    ]
    assert all("[Cut" in reply and len(reply) <= workspace.LONGEST_REPLY and token not in reply for reply in replies)


@pytest.mark.parametrize(
    "path", ["../private.csv", "{outside}", "link.log", "job/../../private.csv", "up/private.csv", "-"]
)
def test_no_path_leads_out_of_the_root(root, path):
    (root / "link.log").symlink_to(root.parent / "private.csv")
    (root / "up").symlink_to(root.parent)
    reply = ask(root, "digest", path=path.format(outside=root.parent / "private.csv"))
    assert reply.startswith("ERROR")
    assert "swordfish" not in reply


def test_no_link_in_a_folder_or_a_stored_run_is_followed_out(root):
    (root / "job" / "more.log").symlink_to(root.parent / "private.csv")
    assert ask(root, "search", path="job", text="swordfish") == "No line matches."
    shutil.copytree(KEPT_RUNS / "format-6", root / "stored")
    (root / "stored" / "lines").rename(root.parent / "lines")
    (root / "stored" / "lines").symlink_to(root.parent / "lines")
    assert "has a link out" in ask(root, "diagnose", path="stored")


@pytest.mark.parametrize("function", ["read_csv", "READ_CSV", '"read_csv"', "read_csv/**/"])
def test_sql_opens_no_file(root, function):
    reply = ask(root, "query", path="job", sql=f"SELECT * FROM {function}('{root.parent}/private.csv')")
    assert reply.startswith("ERROR")
    assert "swordfish" not in reply


def test_an_input_is_read_again_only_if_it_changes(root):
    opened = workspace.Workspace([root])
    first = opened.open("job")
    assert opened.open("./job/") is first
    (root / "job" / "more.log").write_text("step 9 loss 0.1\n")
    assert opened.open("job") is not first


def test_the_skill_is_named_as_its_folder():
    head = yaml.safe_load(run("mcp", "--skill").stdout.split("---")[1])
    assert (head["name"], sorted(head)) == ("stallscope", ["description", "name"])
