"""How full a pod's volumes and layers are, what else it holds of its node's disk, and who fills that disk."""

from contextlib import suppress
from functools import cached_property

from bulkhead.adoption import gate_of, is_whole_pod
from bulkhead.disk_holders import Use, largest_holders, place_of
from bulkhead.errors import BulkheadError
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kubectl import installation
from bulkhead.kubectl.client.api import Forbidden, Resource
from bulkhead.kubectl.client.kubelet import read_summary
from bulkhead.kubectl.doctor.finding import Finding, Findings, Level
from bulkhead.kubectl.doctor.growth_advice import Bounds, advice
from bulkhead.kubectl.doctor.pod_checks import PodChecks
from bulkhead.kubectl.low_disks import culprits, disk_of, is_low
from bulkhead.kubectl.team_view import LAYER, ceilings_of, claim_sizes, known_settings
from bulkhead.kubectl.terminal import exact_figure
from bulkhead.kubectl.volumes import NEARLY_FULL, Bounded, fullness
from bulkhead.model import LARGEST_UNRESERVED_SIZE, MIB
from bulkhead.quantity import format_bytes, typed_bytes
from bulkhead.report import UNSAFE_JOURNAL, LayerReport, NodeReport, VolumeReport
from bulkhead.schema import Node

_MUCH = 64 * MIB  # of a layer or an emptyDir that has no ceiling
_NO_ROOM = "Writes fail, as the node's disk is down to minFree. Free space there."


class SpaceChecks:
    def __init__(self, checks: PodChecks) -> None:
        self._checks = checks
        self._facts, self._session, self._pod = checks.facts, checks.facts.session, checks.pod
        self._name, self._namespace = self._pod.metadata.name, self._pod.metadata.namespace
        self._node = self._pod.spec.node_name

    def volumes(self) -> Findings:
        if not self._checks.may_use_driver:
            yield Finding(Level.NOTE, f"It has none of {self._session.driver_name}.")
            return
        try:
            report = self._report
        except Forbidden:
            yield from self._ceilings(of_layers=False)
            raise
        for volume in report.volumes if report else ():
            if volume.pod_uid == self._pod.metadata.uid:
                yield self._about_volume(volume)
                if volume.unsafe_journal:
                    yield Finding(Level.WARN, f'Volume "{volume.volume}" was {UNSAFE_JOURNAL}. Replace the pod.')

    def layers(self) -> Findings:
        if not is_whole_pod(self._pod, self._session.driver_name):
            return
        try:
            report, driver = self._report, self._checks.driver_pod
        except Forbidden:
            yield from self._ceilings(of_layers=True)
            raise
        if not (report and driver):
            return
        uid = self._pod.metadata.uid
        yield from (self._about_layer(layer) for layer in report.layers if layer.pod_uid == uid)
        if installation.BOUND_LAYERS not in driver.settings:
            text = "Its layers have no ceiling, as layers.enabled is off. Turn that on, and replace the pod."
            yield Finding(Level.WARN, text, self._facts.upgrade("layers.enabled=true"))
        elif unbounded := [each for each in report.unbounded_layers if each.pod_uid == uid]:
            for each in unbounded:
                text = f'The layer of container "{each.container}" has no ceiling: {each.cause.rstrip(".")}.'
                yield Finding(Level.WARN, text)
        elif report.layers_fault:
            yield Finding(Level.WARN, f"On node {self._node}, {report.layers_fault.rstrip('.')}.")

    def disk(self) -> Findings:
        if not self._node or self._pod.finished:
            return
        report, top = None, self._session.plugin("top", self._node)
        with suppress(BulkheadError):  # the other checks say why
            report = self._report
        low = report is not None and is_low(report)
        with suppress(Forbidden):
            node = self._facts.api.find(Resource("nodes", name=self._node), Node)
            low |= node is not None and node.has_condition("DiskPressure")
        try:
            disk = disk_of(read_summary(self._facts.api, self._node, self._session.node_seconds), report)
        except ApiFailure as error:
            for _, sentence in culprits(self._session, {self._node: report} if low else {}):
                yield Finding(Level.WARN, f"The disk of node {self._node} is low. {sentence}")
            if isinstance(error, Forbidden):
                raise
            yield Finding(
                Level.SKIP, f"Its layers, logs and plain emptyDirs are not checked, as kubelet gave: {error}."
            )
            return
        own = (each for each in disk.holders if (each.namespace, each.pod) == (self._namespace, self._name))
        for part in sorted((part for each in own for part in each.parts), key=lambda part: -part.held):
            # With no report from the driver, there is no telling what the pod's gate has bounded.
            may_be_bounded = report is None and gate_of(self._pod, self._session.driver_name) is not None
            if part.held >= _MUCH and part.ceiling is None:
                text = f"It holds {format_bytes(part.held)} in {place_of(part)}"
                if part.use is Use.LOGS or may_be_bounded:
                    yield Finding(Level.NOTE, f"{text}.", top)
                else:
                    text += ", which has no ceiling and can fill the node's disk. To see what adoption would give it:"
                    yield Finding(Level.WARN, text, self._session.plugin("audit", "-n", self._namespace))
        if low:
            yield Finding(Level.WARN, f"The disk of node {self._node} is low. {largest_holders(disk)}".strip(), top)

    @cached_property
    def _report(self) -> NodeReport | None:
        driver = self._checks.driver_pod if self._node else None
        return installation.node_report(self._session, driver) if driver and driver.running else None

    def _ceilings(self, *, of_layers: bool) -> Findings:
        claims = claim_sizes(self._session) if self._pod.claims() else {}
        for it in ceilings_of(self._session, self._pod, known_settings(self._session), self._checks.recorded, claims):
            if it.size and (it.kind == LAYER) == of_layers:
                subject = f'the layer of container "{it.name}"' if of_layers else f'"{it.name}"'
                yield Finding(Level.NOTE, f"By the pod's manifest, {subject} may hold {format_bytes(it.size)}.")

    def _about_volume(self, volume: VolumeReport) -> Finding:
        if volume.fault or volume.used_bytes is None:
            return Finding(Level.FAIL, f'"{volume.volume}" is abnormal: {volume.fault or "it is not mounted"}.')
        text = f'"{volume.volume}" {_figures(volume)}'
        if fullness(volume) >= NEARLY_FULL:
            sentence, size = advice(volume, self._pod, self._bounds(volume))
            grow = "grow", self._name, volume.volume, exact_figure(size or 0), "-n", self._namespace
            return Finding(Level.WARN, f"{text} {sentence}", self._session.plugin(*grow) if size else None)
        return Finding(Level.FAIL, f"{text} {_NO_ROOM}") if volume.available_bytes == 0 else Finding(Level.OK, text)

    def _about_layer(self, layer: LayerReport) -> Finding:
        subject = f'The layer of container "{layer.container}"'
        if layer.fault or layer.used_bytes is None:
            return Finding(Level.FAIL, f"{subject} is abnormal: {layer.fault or 'it does not answer'}.")
        text = f"{subject} {_figures(layer)}"
        if fullness(layer) >= NEARLY_FULL:
            text += " A layer cannot grow. Delete files, or raise the container's ephemeral-storage limit"
            text += " (without one, its namespace's default-size) and replace the pod."
            return Finding(Level.WARN, text)
        is_stuck = layer.running and layer.available_bytes == 0
        return Finding(Level.FAIL, f"{text} {_NO_ROOM}") if is_stuck else Finding(Level.OK, text)

    def _bounds(self, volume: VolumeReport) -> Bounds:
        driver, disk = self._checks.driver_pod, self._report.disk if self._report else None
        most = self._facts.release.adopt.largest_size  # maxVolumeSize, cut to what an unreserved volume can have
        sizes = [None if volume.reserved and most == LARGEST_UNRESERVED_SIZE else most]
        with suppress(Forbidden):
            sizes.append(typed_bytes(self._checks.namespace.annotations.get(self._session.key("max-size"), "").strip()))
        return Bounds(
            growth_enabled=driver is not None and "ALLOW_GROWTH" in driver.settings,
            largest=min((size for size in sizes if size is not None), default=None),
            room=max(0, min(disk.room_bytes, disk.budget_bytes - disk.reserved_bytes)) if disk else None,
        )


def _figures(each: Bounded) -> str:
    size, used, peak = map(format_bytes, (each.size_bytes, each.used_bytes or 0, each.peak_bytes))
    return f"holds {used} of {size} (peak {peak}), and {each.inodes_used} of {each.inodes} inodes."
