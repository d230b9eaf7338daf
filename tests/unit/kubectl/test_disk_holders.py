import msgspec

from bulkhead.disk_holders import Summary, Use, largest_holders, node_disk
from bulkhead.model import GIB, MIB
from bulkhead.report import LayerReport, VolumeReport
from tests.support.stand_in import volume_report
from tests.unit.kubectl.summaries import figure, layer_report, pod_stats, summary


def disk_of(document, volumes=(), layers=(), **options):
    reports = msgspec.convert(volumes, list[VolumeReport]), msgspec.convert(layers, list[LayerReport])
    return node_disk(msgspec.convert(document, Summary), *reports, **options)


def parts(holder):
    return {(part.use, part.name): part.held for part in holder.parts if part.held}


def test_each_byte_of_the_disk_is_counted_once():
    pods = pod_stats("small", logs=GIB), pod_stats("large", layer=2 * GIB, logs=MIB, dirs={"tmp": 3 * GIB})
    disk = disk_of(summary(*pods, used=20 * GIB, images=4 * GIB))
    assert [holder.pod for holder in disk.holders] == ["large", "small"]
    expected = {(Use.LAYER, "main"): 2 * GIB, (Use.LOGS, "main"): MIB, (Use.EMPTY_DIR, "tmp"): 3 * GIB}
    assert parts(disk.holders[0]) == expected
    assert (disk.images, disk.unaccounted) == (4 * GIB, 10 * GIB - MIB)


def test_layers_are_not_taken_from_images_that_do_not_include_them():
    assert disk_of(summary(pod_stats("app", layer=GIB), images=GIB), images_include_layers=False).images == 2 * GIB


def test_memory_and_other_drivers_volumes_are_not_on_the_disk():
    uncounted = [figure(GIB, capacity=2 * GIB, name="shm"), figure(MIB, name="data", pvcRef={"name": "data"})]
    [holder] = disk_of(summary(pod_stats("app", dirs={"tmp": 5 * MIB}, uncounted=uncounted))).holders
    assert parts(holder) == {(Use.EMPTY_DIR, "tmp"): 5 * MIB}


def test_the_drivers_figure_replaces_kubelets_for_what_it_bounds():
    stats = summary(pod_stats("app", layer=5 * MIB, dirs={"tmp": figure(10 * MIB, capacity=GIB)}))
    assert parts(disk_of(stats).holders[0]) == {(Use.LAYER, "main"): 5 * MIB, (Use.EMPTY_DIR, "tmp"): 10 * MIB}
    adopted = volume_report("app", 30 * MIB, volume="tmp", reserved=False, adopted=True)
    [holder] = disk_of(stats, [adopted], [layer_report("app", 7 * MIB)]).holders
    assert parts(holder) == {(Use.LAYER, "main"): 7 * MIB, (Use.EMPTY_DIR, "tmp"): 30 * MIB}


def test_volumes_that_kubelet_does_not_count_are_added():
    volumes = [
        volume_report("app", MIB, volume="reserved"),
        volume_report("app", 2 * MIB, volume="thin", reserved=False),
        volume_report("app", 4 * MIB, volume="memory", medium="Memory"),
        *(volume_report(pod, MIB, volume="pv", kind="claim") for pod in ("app", "twin")),
    ]
    stats = summary(pod_stats("app", uncounted=[figure(2 * MIB, capacity=GIB, name="thin")]))
    [holder] = disk_of(stats, volumes).holders
    assert parts(holder) == {(Use.VOLUME, "reserved"): GIB, (Use.VOLUME, "thin"): 2 * MIB, (Use.VOLUME, "pv"): GIB}


def test_images_and_layers_on_a_disk_of_their_own_hold_none_of_kubelets():
    pod = pod_stats("app", layer=5 * GIB, logs=GIB)
    disk = disk_of(summary(pod, used=3 * GIB, images=9 * GIB, image_disk={"capacityBytes": 30 * GIB}))
    assert (disk.holders[0].held, disk.images, disk.unaccounted) == (GIB, 9 * GIB, 2 * GIB)
    assert "images (" not in largest_holders(disk)


def test_the_sentence_names_only_pods_of_the_readers_namespace():
    pods = pod_stats("runaway", layer=9 * GIB, namespace="other"), pod_stats("app", dirs={"tmp": GIB})
    disk = disk_of(summary(*pods, pod_stats("idle", logs=4096), used=12 * GIB + 4096, images=2 * GIB))
    rest = 'images (2Gi) and pod {}app (1Gi, mostly in emptyDir "tmp").'
    assert largest_holders(disk) == (
        'The largest holders of the disk are pod other/runaway (9Gi, mostly in the writable layer of container "main")'
        f", {rest.format('team/')}"
    )
    expected = f"The largest holders of the disk are pods of other namespaces (9Gi), {rest.format('')}"
    assert largest_holders(disk, "team") == expected


def test_an_empty_summary_gives_no_sentence():
    assert largest_holders(disk_of({"pods": None})) == ""
