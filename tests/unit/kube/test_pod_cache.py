import pytest

from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.kube.decoding import ApiFailure
from bulkhead.model import MIB, PodRef
from tests.support.api_server import encode, status
from tests.support.samples import DRIVER, NODE, pod, ref


@pytest.fixture
def cache(api, server):
    server.pods = [pod("old")]
    cache = PodCache(api, NODE, DRIVER)
    cache.follow()
    return cache


def watch(cache, server, *changes):
    for kind, body in changes:
        server.changes.put(b'{"type":"%s","object":%s}' % (kind.encode(), encode(body)))
    server.changes.put(None)
    cache.follow()


def names(cache):
    return {info.ref.name for info in cache.all()}


def test_changes_to_this_nodes_pods_are_followed(cache, server):
    watch(cache, server, ("ADDED", pod()), ("MODIFIED", pod(memory="5Mi")), ("DELETED", pod("old")))
    assert names(cache) == {"app"}
    assert cache.get(ref()).memory_limit.size == 5 * MIB
    assert [call.query["fieldSelector"].split(",")[0] for call in server.calls] == [f"spec.nodeName={NODE}"] * 2


def test_a_watch_that_ends_is_resumed_without_a_list(cache, server):
    watch(cache, server, ("BOOKMARK", {"metadata": {"resourceVersion": "42"}}))
    watch(cache, server)
    assert [call.query["resourceVersion"] for call in server.calls] == ["0", "7", "42"]
    assert names(cache) == {"old"}


@pytest.mark.parametrize("in_stream", [True, False])
def test_a_deletion_lost_to_a_410_is_found_by_a_new_list(cache, server, in_stream):
    server.pods = [pod("new")]
    server.faults = {} if in_stream else {"/pods": status(410)}
    watch(cache, server, ("ERROR", status(410)[1]))
    assert cache.all() is None
    server.faults = {}
    cache.follow()
    assert names(cache) == {"new"}
    assert [name for name in ("old", "new", "unknown") if cache.has_left(ref(name))] == ["old"]


def test_a_stalled_watch_is_given_up(api, server):
    cache = PodCache(api, NODE, DRIVER, watch_seconds=0.1)
    cache.follow()
    server.pods = [pod("unannounced")]
    with pytest.raises(ApiFailure, match="timed out"):
        cache.follow()
    cache.follow()
    assert names(cache) == {"unannounced"}


BROKEN_WATCHES = {
    "refused": status(429),
    "always too old": status(410),
    "failing in the stream": (200, b'{"type":"ERROR","object":{"code":429}}\n'),
    "failing after one change": (200, b'{"type":"ADDED","object":%s}\nnonsense\n' % encode(pod())),
    "ended at once": (200, b""),
}


def follow_for(cache, seconds):
    """As the agent's loop would, but without its pauses. After one failure that loop waits for a second."""
    while seconds > 0:
        try:
            seconds -= cache.follow()
        except ApiFailure:
            seconds -= 1


@pytest.mark.parametrize("answer", BROKEN_WATCHES.values(), ids=BROKEN_WATCHES)
def test_calls_grow_rare_while_lists_succeed_and_no_watch_works(cache, server, answer):
    server.watch_fault = answer
    follow_for(cache, 120)
    assert 8 <= sum("watch" in call.query for call in server.calls) <= 10
    assert len(server.calls) <= 20


def test_one_watch_that_works_ends_the_backoff(cache, server):
    server.watch_fault = status(429)
    follow_for(cache, 120)
    server.watch_fault = None
    cache.follow()
    watch(cache, server, ("BOOKMARK", {"metadata": {"resourceVersion": "42"}}))
    server.watch_fault = status(410)
    assert cache.follow() <= 1


def test_a_list_that_is_cut_short_is_not_taken_for_all_the_pods(api, server):
    server.faults = {"/pods": (200, b'{"metadata":{"resourceVersion":"7"},"items":[%s' % encode(pod()))}
    cache = PodCache(api, NODE, DRIVER)
    with pytest.raises(ApiFailure, match="unreadable"):
        cache.follow()
    assert cache.all() is None


def test_known_pods_are_served_through_an_outage(cache, server):
    server.close()
    for _ in ("watch", "list"):
        with pytest.raises(ApiFailure):
            cache.follow()
    assert cache.read(ref("old"), timeout=5).ref == ref("old")
    assert cache.all() is None


def test_a_rotated_token_is_picked_up(cache, server, kubeconfig):
    server.token = "second"
    with pytest.raises(ApiFailure, match="401"):
        cache.follow()
    kubeconfig.with_name("token").write_text("second")
    cache.follow()
    assert names(cache) == {"old"}


def test_a_pod_that_outruns_the_cache_is_read_directly(cache, server):
    server.pods.append(pod(memory="5Mi"))
    assert cache.read(ref(), timeout=5).memory_limit.size == 5 * MIB


def test_a_namesake_is_never_mistaken_for_the_pod(cache, server):
    successor = PodRef("team", "old", "another-uid")
    assert cache.get(successor) is None
    with pytest.raises(ApiFailure, match="another pod"):
        cache.read(successor, timeout=5)
    server.pods = [pod("old", metadata={"uid": "another-uid"})]
    assert cache.read(successor, timeout=5).ref == successor


def test_a_mirror_stands_for_its_static_pod_and_for_no_other(cache, server):
    watch(cache, server, ("ADDED", pod("mirror", metadata={"annotations": {"kubernetes.io/config.mirror": "uid-old"}})))
    assert cache.get(PodRef("team", "mirror", "uid-old")).critical
    assert not cache.get(ref("old")).critical


DEEP = b'{"f:}\\"":' * 9000 + b"{}" + b"}" * 9000
ODD_PODS = {
    "line separators": (pod(metadata={"annotations": {"a": "\x85\u2028\x1c"}}), True),
    "a huge annotation": (pod(metadata={"annotations": {"a": "x" * 250_000}}), True),
    "deep managed fields": (encode(pod(metadata={"managedFields": ["@"]})).replace(b'"@"', DEEP), True),
    "brackets and escapes": (pod(metadata={"annotations": {"]}\\": '"}]\\"' * 20_000}}), True),
    "bytes that are not text": (encode(pod(metadata={"managedFields": ["@"]})).replace(b"@", b"\xff"), True),
    "an enormous quantity": (pod(memory="1e999999999"), True),
    "a field of the wrong type": (pod(spec={"containers": "none"}), False),
}


@pytest.mark.parametrize(("odd", "kept"), ODD_PODS.values(), ids=ODD_PODS)
@pytest.mark.parametrize("arrives_by", ["list", "watch"])
def test_an_odd_pod_does_not_hide_the_others(api, server, odd, kept, arrives_by):
    server.pods = [odd, pod("plain")] if arrives_by == "list" else []
    cache = PodCache(api, NODE, DRIVER)
    cache.follow()
    if arrives_by == "watch":
        watch(cache, server, ("ADDED", odd), ("ADDED", pod("plain")))
    assert names(cache) == ({"app", "plain"} if kept else {"plain"})
