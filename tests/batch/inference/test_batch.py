import gzip
import itertools
import random
import shutil
import threading
import time

import fsspec
import pytest

from slackwater.batch.inference import batch, checkpoint, retries
from slackwater.batch.inference.api import ServerAddress, ServerError
from slackwater.batch.inference.batch import BatchSummary, InferenceBatch, run_batch
from slackwater.batch.inference.shard import Shard
from slackwater.batch.inference.stopping import Stopped, StopSignal
from slackwater.batch.inference.storage import StorageError, StorageLocation
from slackwater.batch.inference.tokens import TokenCount
from slackwater.errors import InputError
from tests.batch.inference.support import CONTROL, HANG_UP, answer, read_results, request, write_batch


@pytest.fixture
def run(tmp_path, server, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_DELAY_SECONDS", 0.001)
    monkeypatch.setattr(batch, "TICK_SECONDS", 0.002)

    def run(lines=None, url=server.url, stop=None, **options):
        if lines is not None:
            write_batch(tmp_path / "in", lines)
        names = {"source": "in", "out": "out", "checkpoint": "saved"}
        places = {key: StorageLocation.at(str(options.pop(key, tmp_path / name))) for key, name in names.items()}
        job = InferenceBatch(**places, server=ServerAddress.of(url), **{"concurrency": 4, "wait_seconds": 20} | options)
        return run_batch(job, stop or StopSignal(), run.progress.append, run.notes.append)

    run.progress, run.notes = [], []
    run.results = lambda: {result["custom_id"]: result for result in read_results(tmp_path / "out")}
    return run


def test_each_line_gets_one_result_in_openais_format(run, server, tmp_path):
    assert run([request("a", stream=True), "oops", request("a", "second"), request(7)]) == BatchSummary(2, 2)
    good, bad, repeat, numbered = read_results(tmp_path / "out")
    assert set(good) == {"id", "custom_id", "response", "error"}
    assert (good["response"]["status_code"], answer(good), good["error"]) == (200, "a", None)
    assert (bad["response"], bad["error"]["code"], bad["error"]["line"]) == (None, "invalid_json_line", 2)
    assert (repeat["custom_id"], repeat["error"]["code"]) == (None, "duplicate_custom_id")
    assert numbered["custom_id"] == 7
    assert sorted(server.prompts) == ["7", "a"]
    assert not any("stream" in body for _, _, body in server.seen)
    assert run.progress == [0, 0.9999, 1]


def test_concurrency_is_reached_and_never_passed(run, server):
    together = threading.Barrier(3, timeout=20)
    server.behave = lambda prompt: together.wait() and None
    assert run(12, concurrency=3) == BatchSummary(12, 0)
    assert server.most_in_flight == 3


def test_a_loading_server_is_waited_for(run, server):
    calls = itertools.count()
    server.behave = lambda prompt: (503, {"error": {"message": "Loading model"}}) if next(calls) < 7 else None
    assert run(1) == BatchSummary(1, 0)
    assert any("Loading model" in note for note in run.notes)


def test_retry_after_is_obeyed(run, server):
    times = []
    server.behave = lambda prompt: (
        times.append(time.monotonic()) or (len(times) == 1 and (429, "", {"Retry-After": 0.3}))
    )
    assert run(1) == BatchSummary(1, 0)
    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((401, "bad key"), "refused the API key"),
        ((403, "forbidden"), "refuses even a trivial request"),
        ((404, "no such route"), "refuses even a trivial request"),
        ((400, "unknown model"), "refuses even a trivial request"),
        ((500, "CUDA error"), "served nothing"),
        ((429, "quota"), "served nothing"),
        ((429, "quota", {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), "longer than --wait"),
        ((200, "<html>Sign in</html>"), "served nothing"),
        ((307, "", {"Location": "/elsewhere"}), "redirects"),
        (HANG_UP, "served nothing"),
    ],
)
def test_a_faulty_server_fails_the_job_and_costs_no_request_its_chance(run, server, tmp_path, reply, cause):
    server.behave = lambda prompt: reply
    with pytest.raises(ServerError, match=cause):
        run(6, wait_seconds=0.1)
    assert not (tmp_path / "out").exists()
    server.behave = lambda prompt: None
    assert run() == BatchSummary(6, 0)


def test_a_server_that_is_down_fails_the_job(run, closed_port):
    with pytest.raises(ServerError, match="Connection refused"):
        run(3, url=closed_port, wait_seconds=0.1)


def test_what_was_done_before_the_server_failed_is_kept(run, server):
    server.behave = lambda prompt: (500, "") if len(server.prompts) > 3 else None
    with pytest.raises(ServerError, match="line 4"):
        run(5, concurrency=1, wait_seconds=0.05)
    server.behave, server.prompts = lambda prompt: None, []
    assert run() == BatchSummary(5, 0)
    assert sorted(server.prompts) == ["r3", "r4"]


@pytest.mark.parametrize(
    ("reply", "code", "attempts"),
    [
        ((400, {"error": {"message": "too long"}}), "http_400", 1),
        ((500, ""), "http_500", 5),
        (HANG_UP, "connection_lost", 5),
    ],
)
def test_a_request_that_a_working_server_cannot_answer_becomes_an_error_record(run, server, reply, code, attempts):
    server.behave = lambda prompt: reply if prompt == "r0" else None
    assert run(3, concurrency=1) == BatchSummary(2, 1)
    assert run.results()["r0"]["error"]["code"] == code
    assert server.prompts.count("r0") == attempts


def test_a_request_that_always_times_out_becomes_an_error_record(run, server, monkeypatch):
    monkeypatch.setattr(retries, "ATTEMPTS", 2)
    server.behave = lambda prompt: server.hold() if prompt == "r0" else None
    run(1, timeout_seconds=0.3)
    assert run.results()["r0"]["error"]["code"] == "timeout"


def test_one_line_with_a_wrong_model_does_not_stop_the_batch_even_when_it_is_first(run):
    assert run([request("a", model="typo"), request("b"), request("c")], concurrency=1) == BatchSummary(2, 1)


def test_the_model_option_replaces_each_lines(run):
    assert run([request("a", model="gpt")], model="m") == BatchSummary(1, 0)


def test_retry_errors_sends_only_the_failed_requests_again(run, server, tmp_path):
    server.behave = lambda prompt: (400, "") if prompt == "r1" else None
    assert run(3) == run() == BatchSummary(2, 1)
    server.behave, server.prompts = lambda prompt: None, []
    assert run(retry_errors=True) == BatchSummary(3, 0)
    assert server.prompts == ["r1"]
    assert sorted(map(answer, read_results(tmp_path / "out"))) == ["r0", "r1", "r2"]


def test_the_key_is_sent_and_never_written(run, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hunter2\n")
    server.behave = lambda prompt: (400, {"error": "header was Bearer sk-hunter2"}) if prompt == "r1" else None
    run(2)
    assert {key for _, key, _ in server.seen} == {"Bearer sk-hunter2"}
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "url", ["localhost:8000", "ftp://h", "http://u:hunter2@h", "http://h?key=hunter2", "http://h:x"]
)
def test_a_bad_server_url_is_refused_without_being_repeated(url):
    with pytest.raises(InputError, match=r"^--server: write it like [^2]*$"):
        ServerAddress.of(url)


@pytest.mark.parametrize(
    ("path", "base"), [("", "/v1"), ("/v1/", "/v1"), ("/v1/chat/completions", "/v1"), ("/llm/openai", "/llm/openai")]
)
def test_the_server_may_be_given_in_the_usual_ways(path, base):
    assert ServerAddress.of(f"http://h:1{path}").base == f"http://h:1{base}"


@pytest.mark.parametrize("change", [{"lines": 4}, {"model": "other"}])
def test_a_checkpoint_from_another_input_is_refused_and_nothing_is_touched(run, tmp_path, change):
    run(3)
    before = run.results()
    with pytest.raises(InputError, match="saved: holds a checkpoint made from another input"):
        run(**change)
    assert run.results() == before


@pytest.mark.parametrize(("out", "cause"), [("in", "is also the input"), (".", "is a folder")])
def test_an_output_that_cannot_be_used_is_refused_before_any_request(run, server, tmp_path, out, cause):
    with pytest.raises(InputError, match=cause):
        run(3, out=tmp_path / out)
    assert not server.prompts


def test_a_checkpoint_that_cannot_be_written_fails_the_job_and_claims_no_progress(run, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_DELAYS_SECONDS", (0,))
    (tmp_path / "link").symlink_to(tmp_path / "unmounted" / "volume")
    with pytest.raises(StorageError, match="cannot be written"):
        run(3, checkpoint=tmp_path / "link")
    assert run.progress == [0]


def test_input_checkpoint_and_gzipped_output_may_all_be_urls(run, tmp_path):
    store, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.pipe_file(f"{root}/in", gzip.compress(write_batch(tmp_path / "in", 5).read_bytes()))
    for _ in range(2):
        assert run(source=f"{root}/in", out=f"{root}/out.gz", checkpoint=f"{root}/saved") == BatchSummary(5, 0)
    assert len(gzip.decompress(store.cat_file(f"{root}/out.gz")).splitlines()) == 5
    assert sorted(StorageLocation.at(root).sizes()) == ["in", "out.gz", "saved"]


def test_unsaved_results_are_bounded_by_size_as_well_as_time(run, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "MAX_UNSAVED_BYTES", 1000)
    run(40, save_every_seconds=3600)
    assert max(part.stat().st_size for part in (tmp_path / "saved").iterdir()) < 3000


@pytest.mark.parametrize("seed", range(4))
def test_stops_flaky_replies_torn_parts_and_a_rival_run_leave_exactly_one_result_each(run, server, tmp_path, seed):
    choose, failed = random.Random(seed), set()
    run(30, checkpoint=tmp_path / "rival", save_every_seconds=0)
    for _ in range(3):
        stop, left = StopSignal(choose.choice([0, 10])), itertools.count(choose.randrange(2, 9), -1)

        def behave(prompt, stop=stop, left=left):
            if next(left) == 0:
                stop.ask()
            if prompt not in (*failed, CONTROL) and choose.random() < 0.2:
                failed.add(prompt)
                return choose.choice([(500, ""), (503, ""), (404, ""), HANG_UP])
            return None

        server.behave = behave
        with pytest.raises(Stopped):
            run(stop=stop, concurrency=2, save_every_seconds=0)
    shutil.copytree(tmp_path / "rival", tmp_path / "saved", dirs_exist_ok=True)
    for part in sorted((tmp_path / "saved").iterdir()):
        if choose.random() < 0.5:
            part.write_bytes(part.read_bytes()[: choose.randrange(part.stat().st_size)])
    server.behave = lambda prompt: None
    assert run() == BatchSummary(30, 0)
    results = [(result["custom_id"], answer(result)) for result in read_results(tmp_path / "out")]
    assert sorted(results) == sorted((f"r{number}", f"r{number}") for number in range(30))


def test_azures_and_vllms_urls_go_to_the_servers_routes(run, server):
    routes = {
        "/chat/completions": "/v1/chat/completions",
        "embeddings": "/v1/embeddings",
        "/v1/responses/": "/v1/responses",
        "/score": "/v1/score",
        "/v1/score": "/v1/score",
        "/rerank": "/v1/rerank",
        "/v2/rerank": "/v2/rerank",
        "/classify": "/classify",
        "/pooling": "/pooling",
    }
    assert run([request(url, url=url) for url in routes], url=f"{server.url}/gateway/v1") == BatchSummary(9, 0)
    sent = {body["messages"][0]["content"]: path for path, _, body in server.seen}
    assert sent == {url: f"/gateway{path}" for url, path in routes.items()}


def test_tokens_are_counted_once_for_each_success_also_of_an_earlier_run(run, server):
    replies = {
        "r0": (200, {"usage": {"input_tokens": 100, "output_tokens": 200, "total_tokens": 300}}),
        "r1": (200, {"usage": {"total_tokens": 1000}}),
        "r2": (200, {"usage": {"prompt_tokens": 20, "completion_tokens": None, "total_tokens": 20}}),
        "r3": (200, {"usage": None}),
        "r4": (400, {"usage": {"prompt_tokens": 7777}}),
    }
    server.behave = replies.get
    assert run(5).tokens == TokenCount(1120, 200, uncounted=1)
    replies.clear()
    assert run(retry_errors=True).tokens == TokenCount(1123, 210, uncounted=1)


@pytest.mark.parametrize("count", [3, 8])
def test_shards_that_share_a_checkpoint_give_the_results_of_the_whole_file(run, server, tmp_path, count):
    run([*(request(f"r{number}") for number in range(5)), "oops", request("r1", "again")])
    joined = []
    for number in range(count):
        server.prompts.clear()
        summaries = [run(shard=Shard(number, count), out=tmp_path / f"out{number}") for _ in range(2)]
        own = read_results(tmp_path / f"out{number}")
        assert sorted(server.prompts) == [f"r{index}" for index in range(number, 5, count)]
        assert [one.succeeded + one.failed for one in summaries] == [len(own)] * 2
        joined += own
    assert sorted(map(str, joined)) == sorted(map(str, read_results(tmp_path / "out")))


@pytest.mark.parametrize("name", ["out", "out.gz"])
def test_a_shard_does_not_overwrite_the_results_of_another(run, server, tmp_path, name):
    run(4, shard=Shard(0, 2), out=tmp_path / name)
    before = (tmp_path / name).read_bytes()
    with pytest.raises(InputError, match="holds the results of another shard"):
        run(shard=Shard(1, 2), out=tmp_path / name)
    assert ((tmp_path / name).read_bytes(), sorted(server.prompts)) == (before, ["r0", "r2"])


@pytest.mark.parametrize("text", ["4/4", "-1/4", "0/0", "2", "{{ ti.map_index }}/4"])
def test_a_shard_that_is_none_is_refused(text):
    with pytest.raises(InputError, match="count from 0"):
        Shard.parse(text)
