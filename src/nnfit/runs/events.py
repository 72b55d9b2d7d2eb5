"""TensorBoard event files, written directly.

`SummaryWriter` starts a thread per run, writes an event per value and checksums it in pure Python,
which would cost a sweep far more than its training.
"""

import os
import struct
import time
from collections.abc import Mapping
from pathlib import Path

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2

from nnfit.record import Reading

Setting = str | float | bool

PATTERN = "events.out.tfevents.*.nnfit"


class EventLog:
    """Gathers events, and appends them to the folder's one event file at `flush`."""

    def __init__(self, folder: Path) -> None:
        self._pending: list[Event] = []
        self._tags: list[str] | None = None  # of the latest reading
        existing = next(folder.glob(PATTERN), None)
        self.path = existing or folder / PATTERN.replace("*", str(int(time.time())))
        if not existing:
            self._event().file_version = "brain.Event:2"

    def reading(self, step: int, reading: Reading) -> None:
        if (tags := list(reading.scalars)) != self._tags:
            self._tags, self._scalars = tags, Summary()
            self._values = [self._scalars.value.add(tag=tag) for tag in tags]
        for value, number in zip(self._values, reading.scalars.values(), strict=True):
            value.simple_value = number
        summary = self._event(step).summary
        summary.CopyFrom(self._scalars)  # several times as fast as adding each value
        for tag, (low, high, *counts) in reading.histograms.items():
            width = (high - low) / len(counts)
            histogram = summary.value.add(tag=tag).histo
            histogram.min, histogram.max, histogram.num = low, high, sum(counts)
            histogram.bucket_limit.extend([low + width * n for n in range(1, len(counts) + 1)])
            histogram.bucket.extend(counts)

    def text(self, tag: str, markdown: str, step: int) -> None:
        value = self._event(step).summary.value.add(tag=tag)
        value.metadata.plugin_data.plugin_name = "text"
        value.tensor.dtype = "DT_STRING"
        value.tensor.string_val.append(markdown.encode())

    def picture(self, tag: str, png: bytes, step: int) -> None:
        """Replaces an earlier try at the same picture, which a kill may have left whole or torn."""
        self._cut_at(tag, step)
        image = self._event(step).summary.value.add(tag=tag).image
        image.width, image.height = struct.unpack(">II", png[16:24])
        image.encoded_image_string = png

    def graph(self, graph: GraphDef) -> None:
        self._event().graph_def = graph.SerializeToString()

    def hparams(self, settings: Mapping[str, Setting], ok: bool) -> None:
        """This run's row of the HParams table.

        No run declares the columns. TensorBoard would take the first declaration that it finds
        for every run, and without one it gathers them from all the rows.
        """
        start = plugin_data_pb2.HParamsPluginData()
        for key, value in settings.items():
            setattr(start.session_start_info.hparams[key], _FIELDS[type(value)], value)
        end = plugin_data_pb2.HParamsPluginData()
        end.session_end_info.status = api_pb2.STATUS_SUCCESS if ok else api_pb2.STATUS_FAILURE
        self._hparams(metadata.SESSION_START_INFO_TAG, start)
        self._hparams(metadata.SESSION_END_INFO_TAG, end)

    def flush(self) -> None:
        """Appends, since TensorBoard goes on reading a file that it has open."""
        with self.path.open("ab") as file:
            file.write(b"".join(_framed(event.SerializeToString()) for event in self._pending))
        self._pending.clear()

    def _cut_at(self, tag: str, step: int) -> None:
        content, start = self.path.read_bytes() if self.path.exists() else b"", 0
        while start < len(content):
            end = start + 16 + int.from_bytes(content[start : start + 8], "little")
            data = content[start + 12 : end - 4]
            if content[start:end] != _framed(data):
                break
            event = Event.FromString(data)
            if event.step == step and any(value.tag == tag for value in event.summary.value):
                break
            start = end
        if start < len(content):
            os.truncate(self.path, start)

    def _event(self, step: int = 0) -> Event:
        self._pending.append(Event(wall_time=time.time(), step=step))
        return self._pending[-1]

    def _hparams(self, tag: str, data: plugin_data_pb2.HParamsPluginData) -> None:
        self._event().summary.value.add(tag=tag, metadata=metadata.create_summary_metadata(data))


def clear_events(folder: Path) -> None:
    """Remove what an unfinished attempt logged, so that logging it again doubles no point."""
    for path in folder.glob(PATTERN):
        path.unlink()


_FIELDS = {str: "string_value", float: "number_value", bool: "bool_value"}


def _framed(data: bytes) -> bytes:
    """A TFRecord: the length and the data, each followed by its masked CRC-32C."""
    length = struct.pack("<Q", len(data))
    return length + _checksum(length) + data + _checksum(data)


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
