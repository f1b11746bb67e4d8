"""Tensors from one rank to another. `src` and `dst` are ranks of the world, whatever the group."""

import io
from typing import Any

import numpy as np

from zgrad.backends.dtypes import int64, uint8
from zgrad.backends.storage import Array
from zgrad.core.interop import from_numpy, values_of
from zgrad.core.tensor import Tensor
from zgrad.distributed import transfer as transfers
from zgrad.distributed.channel import FAREWELL_TAG, Channel, mpi
from zgrad.distributed.transfer import Transfer, Work
from zgrad.distributed.world import ProcessGroup, channel_of, for_members
from zgrad.formats.state import load, save
from zgrad.ops.shapes import whole_number
from zgrad.ops.tensor import creation

MAX_TAG = 32766  # every MPI has tags up to 32767


@for_members
def send(tensor: Tensor, dst: int, group: ProcessGroup | None = None, tag: int = 0) -> None:
    """Send a tensor. This may wait until `dst` receives it."""
    channel = channel_of("send", group)
    sending("send", channel, tensor, _peer("send", channel, "dst", dst), tag).wait()


@for_members
def isend(tensor: Tensor, dst: int, group: ProcessGroup | None = None, tag: int = 0) -> Work:
    """Begin to send a tensor."""
    channel = channel_of("isend", group)
    return sending("isend", channel, tensor, _peer("isend", channel, "dst", dst), tag)


@for_members
def recv(
    tensor: Tensor, src: int | None = None, group: ProcessGroup | None = None, tag: int = 0
) -> int:
    """Fill `tensor` with the next one of this `tag` from `src`, or from any rank. Returns which."""
    receiving = _receiving("recv", tensor, src, group, tag)
    receiving.wait()
    return receiving.sender()


@for_members
def irecv(
    tensor: Tensor, src: int | None = None, group: ProcessGroup | None = None, tag: int = 0
) -> Work:
    """Begin to receive a tensor."""
    return _receiving("irecv", tensor, src, group, tag)


def sending(op: str, channel: Channel, tensor: Tensor, peer: int, tag: int = 0) -> Transfer:
    transfer, tag = Transfer(op, channel), _wire_tag(op, tag)
    heading = transfer.hold(transfers.label(transfers.signature(op, tensor)))
    vector = transfer.outgoing(tensor)
    transfer.add(_post(channel.comm.Isend, heading, vector, peer, tag))
    channel.messages[peer] += 1
    transfers.Traffic.bytes += vector.nbytes
    return transfer


class Receiving(Transfer):
    """A message on its way into a tensor, which must have the sender's dtype and shape."""

    def __init__(
        self, op: str, channel: Channel, tensor: Tensor, peer: int | None, tag: int = 0
    ) -> None:
        super().__init__(op, channel)
        tag, self._expected, self._peer = _wire_tag(op, tag), transfers.signature(op, tensor), peer
        self._heading, self._status = np.zeros(transfers.LABEL_BYTES, np.uint8), mpi().Status()
        self._has_arrived = False
        source = mpi().ANY_SOURCE if peer is None else peer
        self.add(_post(channel.comm.Irecv, self._heading, self.incoming(tensor), source, tag))
        if peer is not None:
            channel.messages[peer] += 1

    def sender(self) -> int:
        return self.channel.ranks[self._status.Get_source() if self._peer is None else self._peer]

    def _deserters(self) -> list[int]:
        return self.channel.silent_peers() if self._peer is None else super()._deserters()

    def _test(self) -> bool:
        if self._has_arrived:
            return True
        try:
            if not self.requests[0].Test(self._status):
                return False
        except mpi().Exception as error:
            if error.Get_error_class() != mpi().ERR_TRUNCATE:
                raise
        self._has_arrived = True
        if self._peer is None:
            self.channel.messages[self._status.Get_source()] += 1
        if not np.array_equal(self._heading, transfers.label(self._expected)):
            sent = transfers.text_of(self._heading) if self._heading.any() else "a larger tensor"
            self.failure = RuntimeError(
                f"{self.op}: expected {self._expected}, but rank {self.sender()} sent {sent}"
            )
        return True


def sending_state(op: str, channel: Channel, state: Any, peer: int) -> list[Transfer]:
    """Begin to send anything that `zgrad.save` takes, as the bytes that it would write."""
    file = io.BytesIO()
    save(state, file)
    data = from_numpy(np.frombuffer(file.getbuffer(), np.uint8))
    return [sending(op, channel, part, peer) for part in (creation.tensor(len(data)), data)]


def receive_state(op: str, channel: Channel, peer: int) -> Any:
    size = creation.empty((), dtype=int64)
    Receiving(op, channel, size, peer).wait()
    data = creation.empty(size.item(), dtype=uint8)
    Receiving(op, channel, data, peer).wait()
    return load(io.BytesIO(values_of(data).data))


def _receiving(
    op: str, tensor: Tensor, src: int | None, group: ProcessGroup | None, tag: int
) -> Receiving:
    channel = channel_of(op, group)
    peer = None if src is None else _peer(op, channel, "src", src)
    return Receiving(op, channel, tensor, peer, tag)


def layout_of(heading: Array, vector: Array) -> Any:
    """One message holds a tensor's label and its values, each read or written where it lies."""
    blocks = [heading, *transfers.pieces(transfers.as_bytes(vector))]
    sizes, addresses = [len(block) for block in blocks], [block.ctypes.data for block in blocks]
    return mpi().BYTE.Create_hindexed(sizes, addresses).Commit()


def _post(start: Any, heading: Array, vector: Array, peer: int, tag: int) -> Any:
    layout = layout_of(heading, vector)
    try:
        return start([mpi().BOTTOM, 1, layout], peer, tag)
    finally:
        layout.Free()


def _peer(op: str, channel: Channel, name: str, rank: int) -> int:
    peer = channel.place_of(op, name, rank)
    if peer == channel.rank:
        raise ValueError(f"{op}: {name} is {rank}, which is this rank itself")
    return peer


def _wire_tag(op: str, tag: int) -> int:
    if not 0 <= whole_number(op, "tag", tag) <= MAX_TAG:
        raise ValueError(f"{op}: tag must be from 0 to {MAX_TAG}, got {tag}")
    return FAREWELL_TAG + 1 + tag
