"""Reading an offline W&B run back: protobuf records in LevelDB's log format, after a 7-byte header."""

import json
import struct
from types import SimpleNamespace

BLOCK = 32768


def records_in(path):
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + 7 : at + 7 + length]
        at += 7 + length
        at += -at % BLOCK if -at % BLOCK < 7 else 0
        if kind in (1, 4):  # a whole record, or the last part of one
            yield Record.FromString(pending)
            pending = b""


def history_of(folder):
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    records = list(records_in(path))

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    run = next(record.run for record in records if record.HasField("run"))
    return SimpleNamespace(
        run=run,
        is_preempted=any(record.HasField("preempting") for record in records),
        name=run.display_name,
        group=run.run_group,
        config=values(run.config.update),
        rows=[values(record.history.item) for record in records if record.HasField("history")],
        exit_code=next(record.exit.exit_code for record in records if record.HasField("exit")),
    )
